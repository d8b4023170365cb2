//! Keeping a fixed number of requests under way.

use std::sync::atomic::Ordering;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::EndpointError;
use super::attempt::Client;
use crate::progress::{Progress, Step};
use crate::replies::{Failure, Response, Take};

const MAX_FAILURES_IN_A_ROW: usize = 20;
/// How often the observer can cancel while no response comes.
const HEARTBEAT: Duration = Duration::from_millis(200);

type Outcome = Result<Response, EndpointError>;

/// Sends each body. A slot is used again only once `take` has had its response, so a caller that saves each one loses
/// at most `concurrency` when it is killed.
///
/// The threads are not waited for after an error, since a request can take minutes. They send nothing new.
pub(super) fn run(
    client: &Arc<Client>,
    bodies: impl ExactSizeIterator<Item = String>,
    concurrency: usize,
    progress: &mut dyn Progress,
    take: Take,
) -> Result<(), Failure> {
    let total = bodies.len();
    let mut waiting = bodies.enumerate();
    let (jobs, queue) = channel();
    let queue = Arc::new(Mutex::new(queue));
    let (finished, outcomes) = channel();
    // The threads see from this whether the call is still running.
    let running = Arc::new(());
    for job in waiting.by_ref().take(concurrency) {
        let (client, queue, finished, running) =
            (client.clone(), queue.clone(), finished.clone(), Arc::downgrade(&running));
        std::thread::Builder::new().spawn(move || work(&client, &queue, &finished, || running.strong_count() > 0))?;
        jobs.send(job)?;
    }
    drop(finished);

    let mut done = 0;
    while done < total {
        let step = Step::new("Asking", done, total);
        progress.update(step)?;
        let first = match outcomes.recv_timeout(HEARTBEAT) {
            Err(RecvTimeoutError::Timeout) => continue,
            outcome => outcome?,
        };
        let (responses, fatal) = sort_out(client, [first].into_iter().chain(outcomes.try_iter()));
        let count = responses.len();
        take(responses, &mut |_: Step| progress.update(step))?;
        if let Some(error) = fatal {
            return Err(error.into());
        }
        done += count;
        waiting.by_ref().take(count).try_for_each(|job| jobs.send(job))?;
    }
    Ok(())
}

fn work(
    client: &Client,
    queue: &Mutex<Receiver<(usize, String)>>,
    finished: &Sender<Outcome>,
    is_wanted: impl Fn() -> bool,
) {
    let next = || queue.lock().ok()?.recv().ok().filter(|_| is_wanted());
    while let Some((index, body)) = next() {
        if finished.send(client.ask(index, &body, &is_wanted)).is_err() {
            break;
        }
    }
}

/// The responses among some outcomes, and the first reason to stop.
fn sort_out(client: &Client, outcomes: impl Iterator<Item = Outcome>) -> (Vec<Response>, Option<EndpointError>) {
    let mut responses = Vec::new();
    let mut fatal = None;
    for outcome in outcomes {
        match outcome {
            Ok(response) => {
                fatal = fatal.or(count_failure(client, &response));
                responses.push(response);
            }
            Err(error) => fatal = fatal.or(Some(error)),
        }
    }
    (responses, fatal)
}

fn count_failure(client: &Client, response: &Response) -> Option<EndpointError> {
    let Err(cause) = &response.reply else {
        client.failures_in_a_row.store(0, Ordering::Relaxed);
        return None;
    };
    let count = client.failures_in_a_row.fetch_add(1, Ordering::Relaxed) + 1;
    (count >= MAX_FAILURES_IN_A_ROW).then(|| EndpointError::Failures {
        url: client.url.clone(),
        count,
        cause: cause.clone(),
    })
}
