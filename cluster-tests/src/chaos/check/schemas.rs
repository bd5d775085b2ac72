//! The schema versions that are stored in the end, against the uploads.

use std::collections::HashSet;

use super::{Facts, Violation, Violations};
use crate::chaos::history::{Answer, Call, Event};

pub fn check(facts: &Facts, found: &mut Violations) {
    for event in facts.events {
        let Event::Schemas(stored) = event else { continue };
        let mut uploaded = HashSet::new();
        for (index, request) in &facts.requests {
            let Call::UploadSchema { definition } = request.call else { continue };
            uploaded.insert(definition);
            if let Some((_, &Ok(Answer::Value(version)))) = request.end
                && !stored.contains(&(version, definition.clone()))
            {
                let case = format!("version {version} is not the upload of event {index}");
                found.add(Violation::WrongSchema, case);
            }
        }
        for (version, definition) in stored {
            if !uploaded.remove(definition) {
                let case = format!("version {version} is a repeat, or was never allowed");
                found.add(Violation::WrongSchema, case);
            }
        }
    }
}
