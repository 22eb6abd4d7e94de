//! Turns what the BPF programs send into events, and makes their checkpoints.

use std::ops::Range;

use dwell_kernel::tracer::{Losses, Message, Object, OpenWait, Tracer};
use hashbrown::HashMap;

use super::Pass;
use super::records::Records;
use crate::Error;
use crate::budget::PASS_BYTES;
use crate::stream::{Checkpoint, Fields, Kind, Loss, Reporter, Sample, Wait};

pub struct Messages {
    pub tracer: Tracer,
    pub has_waits: bool,
    /// For the next wait of each thread, by serial.
    objects: HashMap<u32, Object>,
    losses: Losses,
    /// Until when the ring is known to have been emptied.
    pub horizon: u64,
}

impl Messages {
    pub fn new(tracer: Tracer, has_waits: bool) -> Self {
        Self { tracer, has_waits, objects: HashMap::new(), losses: Losses::default(), horizon: 0 }
    }

    /// Takes a pass's worth from the ring, and says whether that emptied it.
    pub fn drain(
        &mut self,
        records: &Records,
        pass: &mut Pass,
        mut saw_cgroup: impl FnMut(u64),
    ) -> bool {
        let (messages, is_all) = self.tracer.take_messages(PASS_BYTES);
        for message in messages {
            let (time, bytes, kind) = match message {
                Message::Wait(measured) => {
                    saw_cgroup(measured.cgroup);
                    let object = self.objects.remove(&measured.serial);
                    let wait = Wait { object, ..measured.into() };
                    (measured.end, size_of::<Wait>(), Kind::Wait(wait.into()))
                }
                Message::Stack(walked) => (0, 8 * walked.frames.len(), Kind::Walked(walked.into())),
                Message::Copy(copy) => {
                    pass.teaches |= copy.miss.is_some() || copy.hints != 0;
                    (copy.time, copy.size(), Kind::Copy(copy, None))
                }
                Message::Sample(mut walked) => {
                    walked.descriptor = records.stored_id(walked.descriptor);
                    let Some(event) = records.events.by_id(walked.descriptor) else { continue };
                    saw_cgroup(walked.cgroup);
                    let (time, period, descriptor) =
                        (walked.time, walked.period, walked.descriptor);
                    let reporter =
                        Reporter { pid: walked.pid, tid: walked.tid, cpu: walked.cpu, descriptor };
                    let bytes = size_of_val(&*walked)
                        + 8 * (walked.user.frames.len() + walked.kernel_frames.len());
                    let (event, fields) = (event as u32, Fields::Walked(walked));
                    (
                        time,
                        bytes,
                        Kind::Sample(Sample {
                            event,
                            reporter,
                            period,
                            fields,
                            space: None,
                            stack: None,
                        }),
                    )
                }
                Message::Call(call) => {
                    self.objects.extend(call.object(false).map(|object| (call.serial(), object)));
                    continue;
                }
                Message::Hints(hints) => {
                    (0, size_of_val(&hints.list[..]), Kind::Hints(hints.into()))
                }
                Message::Facts(facts) => {
                    pass.teaches |= facts.time != 0;
                    (facts.time, facts.bytes.len(), Kind::Facts(facts.into()))
                }
                Message::CommandLine(line) => {
                    (line.time, line.words.len(), Kind::CommandLine(line.into()))
                }
            };
            self.horizon = self.horizon.max(time);
            pass.bytes += bytes;
            pass.events.push(kind.at(time));
        }
        is_all
    }

    /// The waits that began before `begins.end` and were open at the latest checkpoint. Those that
    /// began within `begins` come with their kernel frames.
    pub fn open_waits(&mut self, begins: Range<u64>) -> Result<Vec<(Wait, Vec<u64>)>, Error> {
        if !self.has_waits || begins.end == 0 {
            return Ok(Vec::new());
        }
        let with_object = |OpenWait { wait, kernel_frames, call }| {
            (Wait { object: call.object(true), ..wait.into() }, kernel_frames)
        };
        Ok(self.tracer.open_waits(begins)?.into_iter().map(with_object).collect())
    }

    /// The second half of a checkpoint, once no program can be adding to the totals any more.
    pub fn end_checkpoint(
        &mut self,
        checkpoint: &mut Checkpoint,
        pass: &mut Pass,
    ) -> Result<(), Error> {
        if self.has_waits {
            checkpoint.totals =
                self.tracer.take_totals(checkpoint.is_last)?.into_iter().map(Wait::from).collect();
        }
        pass.bytes += size_of::<Wait>() * (checkpoint.totals.len() + checkpoint.open.len());
        let losses = self.tracer.losses();
        if losses != self.losses {
            let count = losses.samples - self.losses.samples;
            let samples = (count > 0).then_some(Loss::Samples { count, cpu: 0, descriptor: 0 });
            let all = samples.into_iter().chain([Loss::Tracer(losses.clone())]);
            pass.events.extend(all.map(|loss| Kind::Loss(loss.into()).at(checkpoint.at)));
            self.losses = losses;
        }
        Ok(())
    }
}
