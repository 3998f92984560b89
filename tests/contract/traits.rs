//! What callers rely on without naming it: a change to a private field can take these traits away.

use std::fmt::Debug;
use std::hash::Hash;
use std::rc::Rc;
use std::time::Duration;

use pulsix::consumer::{ConsumerBuilder, ConsumerStats, PullBuilder, ReaderBuilder, Running};
use pulsix::producer::{Pressure, ProducerBuilder, ProducerStats, SendReport, Stored};
use pulsix::{
    Client, ClientBuilder, Cluster, Consumer, Delivery, Error, ErrorKind, FlushError, Message, MessageId, Outcome,
    Position, Producer, PullConsumer, Reader, Receipt, Record, SendError, TableView, Transaction, TryEnqueueError,
    cluster, security, table, testing, transaction,
};

macro_rules! all_implement {
    ([$($bounds:tt)*] $($implementor:ty),*) => {
        const _: () = {
            const fn check<T: $($bounds)*>() {}
            $(check::<$implementor>();)*
        };
    };
}

all_implement!([Clone + Debug + Send + Sync + Unpin + 'static]
    Client, Producer, Consumer, PullConsumer, Reader, TableView, Cluster, cluster::Anchor, cluster::Subscription,
    ClientBuilder, ProducerBuilder, ConsumerBuilder, PullBuilder, ReaderBuilder, table::TableBuilder,
    cluster::ClusterBuilder, transaction::TransactionBuilder, security::Credentials, security::Tls,
    Message, Delivery, Record, Pressure, ProducerStats, ConsumerStats, SendReport, testing::Broker, testing::Hook);
// A handle holds no value, so it asks nothing of their type.
all_implement!([Clone + Debug + Send + Sync] Producer<Rc<()>>, Consumer<Rc<()>>, Delivery<Rc<()>>, TableView<Rc<()>>);
all_implement!([Debug + Send + Sync + Unpin + 'static] Receipt, Running, Transaction);
all_implement!([Copy + Debug + Eq + Hash + Send + Sync] MessageId, Position, Outcome, Stored, ErrorKind);
all_implement!([std::error::Error + Into<Error> + Send + Sync + 'static]
    Error, SendError, FlushError, TryEnqueueError, transaction::CommitError);

#[tokio::test]
async fn every_future_and_stream_can_move_to_another_thread() {
    fn is_send(_: impl Send) {}
    let client = Client::connect("memory://").await.unwrap();
    let consumer = client.consumer("t", "push").subscribe().await.unwrap();
    let pull = client.consumer("t", "pull").pull().subscribe().await.unwrap();
    let (reader, table) = (client.reader("t").create().await.unwrap(), client.table("t").create().await.unwrap());
    let (producer, cluster) = (client.producer("t").create().await.unwrap(), client.cluster("c").join().await.unwrap());
    let joins = cluster.anchor("/joins").on_join().unwrap();
    producer.send("x").await.unwrap();
    let delivery = consumer.recv().await.unwrap();
    let running = consumer.handle(1, async |_| Ok(()));

    is_send((client.consumer("", "").subscribe(), client.consumer("", "").pull().subscribe()));
    is_send((client.reader("").create(), client.table("").create(), client.cluster("").join()));
    is_send((consumer.recv(), consumer.messages(), consumer.seek(Position::Earliest), consumer.flush_acks()));
    is_send((consumer.unsubscribe(), consumer.close(), running.stop(), running.finished()));
    is_send((delivery.ack(), delivery.ack_confirmed(), delivery.nack(), pull.fetch(1, Duration::ZERO)));
    is_send((reader.recv(), reader.has_more(), table.caught_up(), table.changes(), table.close()));
    is_send((joins.consume(), joins.events(), cluster.close()));
    is_send(async {
        let transaction = client.transaction().begin().await?;
        transaction.send(&producer, "x").await?;
        Ok::<_, Error>(transaction.commit().await?)
    });
    client.close().await.unwrap();
}
