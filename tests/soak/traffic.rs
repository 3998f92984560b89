//! A producer and a consumer that never rest, and the books that they keep.
//!
//! Message `n` has `n` as its payload and `n % KEYS` as its key.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU8, AtomicU64};
use std::time::{Duration, Instant};

use pulsix::consumer::Running;
use pulsix::{Client, Message, Outcome, Position, Producer, Record, SubscriptionType};

use crate::clusters::Cluster;
use crate::support::within;

const KEYS: u64 = 64;
const BURST: u64 = 20;
const BURST_INTERVAL: Duration = Duration::from_millis(40);
const SEND_TIMEOUT: Duration = Duration::from_secs(30);

/// The bound on each partition's sends and prefetch. Every outage reaches it, so a longer one needs no more memory.
const QUEUE: usize = 200;

/// How long a cluster may take to serve again, on a machine that runs all of it on two cores.
const RECOVERY: Duration = Duration::from_secs(180);

// What is known of one message.
const PLANNED: u8 = 1;
const STORED: u8 = 2;
const NOT_STORED: u8 = 4;
const MAYBE_STORED: u8 = 8;
const CONSUMED: u8 = 16;
const IN_LOG: u8 = 32;
const OUTCOME: u8 = STORED | NOT_STORED | MAYBE_STORED;

/// Allocated in advance, so that it does not look like a leak.
struct Books {
    messages: Vec<AtomicU8>,
    accepted: AtomicU64,
    /// One more than the highest number consumed, for each key.
    consumed: Vec<AtomicU64>,
    second_outcomes: AtomicU64,
}

impl Books {
    /// Says what was known before.
    fn note(&self, number: u64, fact: u8) -> u8 {
        self.messages[number as usize].fetch_or(fact, SeqCst)
    }

    fn accepted(&self) -> impl Iterator<Item = (u64, u8)> {
        (0..self.accepted.load(SeqCst)).map(|number| (number, self.messages[number as usize].load(SeqCst)))
    }
}

pub struct Traffic {
    client: Client,
    url: String,
    producer: Producer,
    sender: tokio::task::JoinHandle<()>,
    consuming: Running,
    books: Arc<Books>,
}

impl Traffic {
    pub async fn start(cluster: &impl Cluster, longest: Duration) -> Self {
        let capacity = (longest.as_millis() / BURST_INTERVAL.as_millis()) as u64 * BURST;
        let books = Arc::new(Books {
            messages: (0..capacity).map(|_| AtomicU8::new(PLANNED)).collect(),
            accepted: AtomicU64::new(0),
            consumed: (0..KEYS).map(|_| AtomicU64::new(0)).collect(),
            second_outcomes: AtomicU64::new(0),
        });
        let client = Client::builder(cluster.url()).keep_alive(Duration::from_secs(2));
        let client =
            client.reconnect_backoff(Duration::from_millis(100), Duration::from_secs(5)).connect().await.unwrap();

        let consumer = client.consumer(cluster.topic(), "soak").subscription_type(SubscriptionType::Shared);
        let consumer = consumer.start_at(Position::Earliest).queue_size(QUEUE).idle_heartbeat(Duration::from_secs(2));
        let consuming = consumer.subscribe().await.unwrap().handle(4, {
            let books = books.clone();
            move |delivery| {
                let number = number_of(&delivery);
                books.note(number, CONSUMED);
                books.consumed[(number % KEYS) as usize].fetch_max(number + 1, SeqCst);
                async { Ok(()) }
            }
        });

        let builder = client.producer(cluster.topic()).max_pending_messages(QUEUE).send_timeout(SEND_TIMEOUT);
        let builder = builder.on_outcome({
            let books = books.clone();
            move |report| {
                let outcome = match report.outcome() {
                    Outcome::Stored => STORED,
                    Outcome::NotStored => NOT_STORED,
                    Outcome::MaybeStored => MAYBE_STORED,
                };
                books.second_outcomes.fetch_add((books.note(report.tag(), outcome) & OUTCOME != 0).into(), SeqCst);
            }
        });
        let producer = builder.create().await.unwrap();
        let sender = tokio::spawn(send_until_aborted(producer.clone(), books.clone()));
        Self { client, url: cluster.url(), producer, sender, consuming, books }
    }

    /// Waits until, for every key, a message sent after this call has come through.
    pub async fn recovers(&self) {
        let (mark, start) = (self.books.accepted.load(SeqCst), Instant::now());
        while self.books.consumed.iter().any(|consumed| consumed.load(SeqCst) <= mark) {
            let pressure = self.producer.pressure();
            assert!(pressure.oldest_send_age() < Some(SEND_TIMEOUT * 3 / 2), "{}: overdue: {pressure}", self.url);
            assert!(start.elapsed() < RECOVERY, "{}: stuck: {pressure}", self.url);
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    pub async fn audit(self) {
        let Self { client, url, producer, sender, consuming, books } = self;
        sender.abort();
        let _ = sender.await;
        // Failures are allowed, as long as they are true.
        let _ = producer.close().await;
        assert_eq!(books.second_outcomes.load(SeqCst), 0, "{url}");

        let reader = client.reader(producer.topic()).start_at(Position::Earliest).create().await.unwrap();
        let mut next_of_key = [0; KEYS as usize];
        while reader.has_more().await.unwrap() {
            let number = number_of(&within(RECOVERY, reader.recv()).await.unwrap());
            assert!(books.note(number, IN_LOG) & IN_LOG == 0, "{url}: {number} is stored twice");
            let next = std::mem::replace(&mut next_of_key[(number % KEYS) as usize], number + 1);
            assert!(next <= number, "{url}: {number} is stored behind {}", next - 1);
        }
        for (number, facts) in books.accepted() {
            let is_true = match facts & OUTCOME {
                STORED => facts & IN_LOG != 0,
                NOT_STORED => facts & IN_LOG == 0,
                outcome => outcome == MAYBE_STORED,
            };
            assert!(is_true, "{url}: the outcome of {number} is missing or false: {facts:#08b}");
        }

        let (start, unconsumed) = (Instant::now(), |&(_, facts): &(u64, u8)| facts & (IN_LOG | CONSUMED) == IN_LOG);
        while let Some((number, _)) = books.accepted().find(unconsumed) {
            assert!(start.elapsed() < RECOVERY, "{url}: {number} is stored, but was never consumed");
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        consuming.stop().await.unwrap();
        println!("{url}: {:?}", producer.stats());
    }
}

async fn send_until_aborted(producer: Producer, books: Arc<Books>) {
    loop {
        for _ in 0..BURST {
            let number = books.accepted.load(SeqCst);
            let message = Message::new(format!("{number:0100}")).key((number % KEYS).to_string()).tag(number);
            books.accepted.fetch_add(producer.enqueue(message).await.is_ok().into(), SeqCst);
        }
        tokio::time::sleep(BURST_INTERVAL).await;
    }
}

fn number_of(record: &Record) -> u64 {
    str::from_utf8(record.payload()).unwrap().parse().unwrap()
}
