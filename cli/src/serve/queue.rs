//! The line between requests and the model. Whatever has arrived while one batch ran is the next batch, so a lone
//! request waits for nothing and many share the cost of a pass.

use std::num::NonZeroU32;
use std::sync::{Arc, mpsc};

use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use crate::answer::Question;
use crate::team::Team;

/// A batch takes no further request once it has so many texts, which bounds the wait of its first.
const BATCH_TEXTS: usize = 512;

/// The answer to each text of a request, as JSON.
type Answers = Vec<String>;

struct Job {
    texts: Vec<String>,
    question: Question,
    reply: oneshot::Sender<Answers>,
    room: OwnedSemaphorePermit,
}

#[derive(Clone)]
pub struct Queue {
    jobs: mpsc::Sender<Job>,
    room: Arc<Semaphore>,
    capacity: u32,
}

pub struct Jobs(mpsc::Receiver<Job>);

/// A queue with room for `capacity` texts, the ones being parsed included.
pub fn bounded(capacity: NonZeroU32) -> (Queue, Jobs) {
    let (sender, receiver) = mpsc::channel();
    let room = Arc::new(Semaphore::new(capacity.get() as usize));
    (Queue { jobs: sender, room, capacity: capacity.get() }, Jobs(receiver))
}

impl Queue {
    /// Gives nothing, at once, if the queue is full. A request larger than the whole queue needs it empty.
    pub async fn ask(&self, texts: Vec<String>, question: Question) -> Option<Answers> {
        let weight = (texts.len() * question.trees()).clamp(1, self.capacity as usize) as u32;
        let room = self.room.clone().try_acquire_many_owned(weight).ok()?;
        let (reply, answers) = oneshot::channel();
        self.jobs.send(Job { texts, question, reply, room }).ok()?;
        answers.await.ok()
    }
}

impl Jobs {
    /// Answers jobs until the server is gone.
    pub fn work(self, team: &Team) {
        while let Ok(first) = self.0.recv() {
            let mut texts = first.texts.len();
            let mut batch = vec![first];
            while texts < BATCH_TEXTS
                && let Ok(job) = self.0.try_recv()
            {
                texts += job.texts.len();
                batch.push(job);
            }
            // Nobody waits for the answer to a client that has hung up.
            batch.retain(|job| !job.reply.is_closed());
            while let Some(question) = batch.first().map(|job| job.question) {
                answer(
                    team,
                    question,
                    batch.extract_if(.., |job| job.question == question).collect(),
                );
            }
        }
    }
}

fn answer(team: &Team, question: Question, jobs: Vec<Job>) {
    let answers = question.answer(team, jobs.iter().flat_map(|job| &job.texts).map(String::as_str));
    let printed = answers
        .iter()
        .map(|answer| serde_json::to_string(answer).expect("an answer is plain data"));
    let mut printed = printed.collect::<Vec<_>>().into_iter();
    for Job { texts, reply, room, .. } in jobs {
        // A client that has its answer must find its room free again.
        drop(room);
        drop(reply.send(printed.by_ref().take(texts.len()).collect()));
    }
}
