//! What a job does, and each processor's part in it.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;

use ghostnic::Device;
use ghostnic_fuzz::Input;

use crate::{Counter, Message, Processor, Result};

const MOST_STEPS: usize = 200;
/// A message starts with the number of its step.
const NUMBER: usize = size_of::<u32>();

#[derive(Clone, Copy)]
pub enum Step {
    Send {
        from: usize,
        to: usize,
        bytes: usize,
    },
    Broadcast {
        from: usize,
        includes_itself: bool,
        bytes: usize,
    },
    Persist {
        from: usize,
        to: usize,
        bytes: usize,
    },
    Reduce {
        bytes: usize,
    },
    Poll(usize),
    /// It frees the messages that it has kept, and with them its peers' slots and buffers.
    Free(usize),
    Barrier,
}

pub fn plan(input: &mut Input, size: usize) -> Vec<Step> {
    let mut steps = Vec::new();
    while input.has_more() && steps.len() < MOST_STEPS {
        let (from, to, longest) =
            (input.below(size), input.below(size), input.one_of(&[64, 3000, 20_000, 300_000]));
        let bytes = NUMBER + input.below(longest);
        steps.push(match input.below(16) {
            0..8 => Step::Send { from, to, bytes },
            8..10 => Step::Broadcast { from, includes_itself: input.any(), bytes },
            10 => Step::Persist { from, to, bytes },
            11 => Step::Reduce { bytes },
            12..14 => Step::Poll(from),
            14 => Step::Free(from),
            _ => Step::Barrier,
        });
        // Slots and credits are used again only in long runs, which the fuzzer would hardly spell out.
        if input.below(4) == 3 {
            let recent = steps.len().saturating_sub(1 + input.below(8))..steps.len();
            (0..input.below(20)).for_each(|_| steps.extend_from_within(recent.clone()));
        }
    }
    steps
}

impl Step {
    /// The length of what the step brings to `rank`.
    fn brings(self, rank: usize) -> Option<usize> {
        match self {
            Self::Send { to, bytes, .. } if to == rank => Some(bytes),
            Self::Broadcast { from, includes_itself, bytes } if includes_itself || from != rank => {
                Some(bytes)
            }
            Self::Reduce { bytes } if rank == 0 => Some(bytes),
            _ => None,
        }
    }
}

fn contents(step: usize, bytes: usize) -> Vec<u8> {
    // The fuzzer traces each word that is drawn. The length is prime, so a misplaced slot or page never matches.
    let mut noise = [0; 1021];
    fastrand::Rng::with_seed(step as u64).fill(&mut noise);
    let mut contents = noise.repeat(bytes.div_ceil(noise.len()));
    contents.truncate(bytes);
    contents[..NUMBER].copy_from_slice(&(step as u32).to_ne_bytes());
    contents
}

/// Gives the message's step and length.
fn check(message: &Message) -> (usize, usize) {
    let step = u32::from_ne_bytes(*message.first_chunk().unwrap()) as usize;
    assert!(**message == contents(step, message.len()), "the message of step {step} has changed");
    (step, message.len())
}

pub fn play(device: &Device, steps: &[Step]) -> Result<()> {
    let processor = Processor::start(device)?;
    let rank = processor.rank();
    let due = steps.iter().enumerate().filter_map(|(number, step)| Some((number, step.brings(rank)?)));
    let (due, kept) =
        (Rc::new(RefCell::new(due.collect::<BTreeSet<_>>())), Rc::new(RefCell::new(Vec::new())));
    let handler = processor.register({
        let (due, kept) = (due.clone(), kept.clone());
        move |_, message| {
            assert!(
                due.borrow_mut().remove(&check(&message)),
                "a message came twice, or to the wrong processor"
            );
            kept.borrow_mut().push(message);
            Ok(())
        }
    });
    let free = || kept.take().iter().for_each(|message| _ = check(message));

    for (number, &step) in steps.iter().enumerate() {
        let message = |bytes| processor.message(handler, &contents(number, bytes));
        match step {
            Step::Send { from, to, bytes } if from == rank => processor.send(to, message(bytes)?)?,
            Step::Broadcast { from, includes_itself, bytes } if from == rank => {
                let broadcast = if includes_itself { Processor::broadcast_all } else { Processor::broadcast };
                broadcast(&processor, message(bytes)?)?
            }
            Step::Persist { from, to, bytes } if from == rank => processor.persist(to, bytes)?,
            Step::Reduce { bytes } => processor.reduce(message(bytes)?, move |ours, theirs| {
                assert!(theirs.iter().all(|each| check(each) == (number, bytes)));
                Ok(ours)
            })?,
            Step::Poll(who) if who == rank => processor.poll()?,
            Step::Free(who) if who == rank => free(),
            Step::Barrier => processor.barrier()?,
            _ => {}
        }
    }
    while !due.borrow().is_empty() {
        processor.schedule(1, true)?;
    }
    processor.barrier()?;
    processor.poll()?;
    free();
    processor.leave()?;
    assert_eq!(processor.counter(Counter::LiveHandles), 0);
    Ok(())
}
