//! Runs each scenario on a thread and a runtime of its own, so that it may block or panic.

use std::thread::{self, Scope, ScopedJoinHandle};

use anyhow::{Context, Result};
use futures::future::LocalBoxFuture;

use crate::{check::PATIENCE, env::Env};

pub struct Scenario {
    pub name: &'static str,
    pub body: fn(Env) -> LocalBoxFuture<'static, Result<()>>,
}

/// Lists async functions as scenarios, under their own names.
macro_rules! group {
    ($($body:path),* $(,)?) => {
        &[$(Scenario { name: stringify!($body), body: |env| Box::pin($body(env)) }),*]
    };
}
pub(crate) use group;

/// With a prefix, topics are named after it, in `public/default`.
pub fn run_together(group: &[Scenario], prefix: Option<&str>) -> bool {
    thread::scope(|scope| {
        let running: Vec<_> = chosen(group).map(|it| it.start(scope, prefix)).collect();
        running.into_iter().map(passed).filter(|passed| !passed).count() == 0
    })
}

pub fn run_in_turn(group: &[Scenario]) -> bool {
    thread::scope(|scope| chosen(group).filter(|it| !passed(it.start(scope, None))).count() == 0)
}

/// Runs a task on a new runtime, on this thread.
pub fn block_on<T>(task: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        tokio::time::timeout(2 * PATIENCE, task).await.context("did not finish")?
    })
}

fn chosen(group: &[Scenario]) -> impl Iterator<Item = &Scenario> {
    let only = std::env::var("ONLY").unwrap_or_default();
    group.iter().filter(move |it| it.name.contains(&only))
}

type Running<'a> = ScopedJoinHandle<'a, Result<()>>;

impl Scenario {
    fn start<'a>(&'a self, scope: &'a Scope<'a, '_>, prefix: Option<&'a str>) -> Running<'a> {
        let run = move || block_on(async { (self.body)(Env::new(prefix).await?).await });
        thread::Builder::new().name(self.name.into()).spawn_scoped(scope, run).expect("a thread")
    }
}

fn passed(running: Running) -> bool {
    let name = running.thread().name().unwrap_or_default().to_owned();
    let outcome = running.join();
    match &outcome {
        Ok(Ok(())) => eprintln!("ok   {name}"),
        Ok(Err(error)) => eprintln!("FAIL {name}: {error:?}"),
        Err(_) => eprintln!("FAIL {name}: see its panic above"),
    }
    matches!(outcome, Ok(Ok(())))
}
