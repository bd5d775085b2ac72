//! Payloads that say which message they are, and show any byte that is lost, moved or changed.

use std::fmt::Write;

use super::history::{Id, Sighting, Tag};

/// At least `size` bytes of one line of text.
pub fn make(Tag { producer, key, number }: Tag, size: usize) -> String {
    let mut payload = format!("{producer} {key} {number} {size} ");
    while payload.len() < size {
        let offset = payload.len();
        write!(payload, "{producer}.{number}@{offset}").unwrap();
        payload.push_str(&"-".repeat(100));
    }
    payload
}

pub fn identify(payload: &[u8], id: Id) -> Sighting {
    let mut fields = payload.splitn(5, |&byte| byte == b' ');
    let mut field = || str::from_utf8(fields.next()?).ok()?.parse::<usize>().ok();
    let mut header = || {
        Some((Tag { producer: field()?, key: field()? as u8, number: field()? as u64 }, field()?))
    };
    match header() {
        Some((tag, size)) => {
            let is_whole = size <= payload.len() && make(tag, size).as_bytes() == payload;
            Sighting { tag, id, is_whole }
        }
        None => Sighting { tag: Tag::default(), id, is_whole: false },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_change_to_a_payload_shows() {
        let (tag, id) = (Tag { producer: 7, key: 2, number: 31 }, Id(0, 1, 2, 0));
        let whole = make(tag, 4000).into_bytes();
        assert_eq!(identify(&whole, id), Sighting { tag, id, is_whole: true });

        let other = make(Tag { number: 32, ..tag }, 4000).into_bytes();
        let changed = [
            whole[..3000].to_vec(),
            whole[1000..].to_vec(),
            [&whole[..1000], &whole[2000..3000], &whole[1000..2000], &whole[3000..]].concat(),
            [&whole[..2000], &other[2000..]].concat(),
            [&whole[..], &whole[3000..]].concat(),
        ];
        assert!(changed.iter().all(|payload| !identify(payload, id).is_whole));
    }
}
