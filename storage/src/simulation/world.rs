//! One ledger's life: its writer, three real bookies on fake disks, and competing recoveries,
//! joined by a network that the caller controls message by message.

use bytes::Bytes;
use rand::rngs::StdRng;

use crate::bookie::committer::Committer;
use crate::bookie::fakes::Machine;
use crate::bookie::{Op, Refusal, Reply, Request};
use crate::ledger::{Quorums, Recovery, Step, Writer};

const LEDGER: u64 = 9;
const FILE_BYTES: u64 = 600;

/// Who waits for a message's reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sender {
    Writer,
    Fence { recovery: usize },
    Restore { recovery: usize },
}

#[derive(Debug)]
pub enum Message {
    Request(Sender, usize, Op),
    Reply(Sender, usize, Reply),
    Read {
        recovery: usize,
        from: usize,
        to: usize,
        first: u64,
        end: u64,
    },
    /// A compare-and-swap on the ledger's record: the first to arrive wins.
    Close(u64),
}

pub struct World {
    quorums: Quorums,
    pub machines: Vec<Machine>,
    committers: Vec<Option<Committer>>,
    writer: Option<Writer>,
    recoveries: Vec<Option<Recovery>>,
    pub network: Vec<Message>,
    /// How many entries the writer has confirmed to its clients.
    pub receipted: u64,
    pub closed_at: Option<u64>,
}

fn payload(entry: u64) -> Bytes {
    format!("entry {entry}").into()
}

impl World {
    pub fn new(quorums: Quorums) -> Self {
        let machines: Vec<_> = (0..quorums.copies).map(|_| Machine::default()).collect();
        Self {
            quorums,
            committers: machines.iter().map(|machine| machine.boot(FILE_BYTES).ok()).collect(),
            machines,
            writer: Some(Writer::new(quorums)),
            recoveries: Vec::new(),
            network: Vec::new(),
            receipted: 0,
            closed_at: None,
        }
    }

    /// The writer carries on after a fence, as one that has not yet read that reply would.
    pub fn write(&mut self, count: u64) {
        let Some(writer) = &mut self.writer else { return };
        let first = writer.send(count);
        let op = Op::Add {
            first,
            entries: (first..first + count).map(payload).collect(),
            can_wait: false,
        };
        self.network
            .extend(writer.followers().map(|to| Message::Request(Sender::Writer, to, op.clone())));
    }

    pub fn close_by_writer(&mut self) {
        self.network.extend(self.writer.take().map(|writer| Message::Close(writer.close())));
    }

    pub fn start_recovery(&mut self) {
        let sender = Sender::Fence { recovery: self.recoveries.len() };
        self.recoveries.push(Some(Recovery::new(self.quorums)));
        self.network
            .extend((0..self.quorums.copies).map(|to| Message::Request(sender, to, Op::Fence)));
    }

    pub fn lose_power(&mut self, bookie: usize, rng: &mut StdRng) {
        self.committers[bookie] = None;
        self.machines[bookie].lose_power(rng);
    }

    pub fn restart(&mut self, bookie: usize) -> Result<(), String> {
        if self.committers[bookie].is_none() {
            self.machines[bookie].kill();
            let booted = self.machines[bookie].boot(FILE_BYTES);
            self.committers[bookie] =
                Some(booted.map_err(|error| format!("bookie {bookie}: {error}"))?);
        }
        Ok(())
    }

    /// Drops a message. Its sender learns only that no answer came.
    pub fn lose(&mut self, index: usize) {
        match self.network.remove(index) {
            Message::Request(sender, bookie, _) | Message::Reply(sender, bookie, _) => {
                self.on_reply(sender, bookie, Err(Refusal::Unreachable));
            }
            Message::Read { recovery, from, .. } => {
                self.advance(recovery, |it| it.on_read_failure(from))
            }
            Message::Close(_) => {}
        }
    }

    pub fn deliver(&mut self, index: usize) {
        match self.network.remove(index) {
            Message::Request(sender, bookie, op) => {
                let committer = self.committers[bookie].as_mut();
                let reply = match committer.map(|it| it.commit([Request { ledger: LEDGER, op }])) {
                    Some(Ok(replies)) => replies[0],
                    _ => {
                        self.committers[bookie] = None;
                        Err(Refusal::Unreachable)
                    }
                };
                self.network.push(Message::Reply(sender, bookie, reply));
            }
            Message::Reply(sender, bookie, reply) => self.on_reply(sender, bookie, reply),
            Message::Read { recovery, from, to, first, end } => {
                // Small reads, so that a copy takes several steps.
                let read = self.machines[from].store().read(LEDGER, first..end.min(first + 3));
                match read
                    .ok()
                    .filter(|entries| self.committers[from].is_some() && !entries.is_empty())
                {
                    Some(entries) => {
                        let restore = Op::Restore { first, entries };
                        self.network.push(Message::Request(
                            Sender::Restore { recovery },
                            to,
                            restore,
                        ));
                    }
                    None => self.advance(recovery, |it| it.on_read_failure(from)),
                }
            }
            Message::Close(length) => _ = self.closed_at.get_or_insert(length),
        }
    }

    fn on_reply(&mut self, sender: Sender, bookie: usize, reply: Reply) {
        match sender {
            Sender::Writer => {
                if let Some(writer) = &mut self.writer {
                    writer.on_reply(bookie, reply);
                    self.receipted = writer.confirmed();
                }
            }
            Sender::Fence { recovery } => {
                self.advance(recovery, |it| it.on_fence_reply(bookie, reply))
            }
            Sender::Restore { recovery } => {
                self.advance(recovery, |it| it.on_restore_reply(bookie, reply))
            }
        }
    }

    fn advance(&mut self, recovery: usize, event: impl FnOnce(&mut Recovery)) {
        let Some(machine) = &mut self.recoveries[recovery] else { return };
        event(machine);
        match machine.next_step() {
            Step::Wait => {}
            Step::Copy { from, to, entries } => {
                let (first, end) = (entries.start, entries.end);
                self.network.push(Message::Read { recovery, from, to, first, end });
            }
            Step::Close(length) => {
                self.network.push(Message::Close(length));
                self.recoveries[recovery] = None;
            }
            Step::GiveUp => self.recoveries[recovery] = None,
        }
    }

    pub fn deliver_all(&mut self) {
        while !self.network.is_empty() {
            self.deliver(0);
        }
    }

    /// Cuts all power, heals, recovers, and checks that every receipted entry is inside the
    /// closed ledger, in its place, on an ack quorum.
    pub fn check_promise(mut self, rng: &mut StdRng) -> Result<Self, String> {
        for bookie in 0..self.quorums.copies {
            self.lose_power(bookie, rng);
            self.restart(bookie)?;
        }
        self.deliver_all();
        self.start_recovery();
        self.deliver_all();
        let end = self.closed_at.ok_or("a healthy cluster could not close the ledger")?;
        if end < self.receipted {
            return Err(format!(
                "{} entries were receipted, but it closed at {end}",
                self.receipted
            ));
        }
        let expected: Vec<_> = (0..end).map(payload).collect();
        let holders = (self.machines.iter())
            .filter(|machine| {
                machine.store().read(LEDGER, 0..end).is_ok_and(|held| held == expected)
            })
            .count();
        if holders < self.quorums.ack {
            return Err(format!("only {holders} bookies hold all {end} entries"));
        }
        Ok(self)
    }
}
