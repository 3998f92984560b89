//! An actix-web service whose handlers share one producer. It sheds load when that is full, and loses nothing at exit.
//!
//! ```text
//! cargo run --example web_service -- pulsar://localhost:6650 orders 127.0.0.1:8080
//! curl -i -d paid http://127.0.0.1:8080/orders/order-7
//! ```

use std::time::Duration;

use actix_web::http::header::RETRY_AFTER;
use actix_web::{App, HttpResponse, HttpServer, web};
use pulsix::{BoxError, Client, Message, Outcome, Producer, TryEnqueueError};

/// How many requests may wait for one partition. One more is turned away.
const MAX_PENDING: usize = 100;

/// Less than the 30 s that actix-web gives requests at shutdown, so that each still gets its answer.
const SEND_TIMEOUT: Duration = Duration::from_secs(25);

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let [_, url, topic, address] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: web_service URL TOPIC ADDRESS".into());
    };
    let client = Client::connect(url).await?;
    let producer = client.producer(topic).max_pending_messages(MAX_PENDING).send_timeout(SEND_TIMEOUT).create().await?;

    // Made outside the closure, which runs once for each of the server's threads.
    let producer = web::Data::new(producer);
    let app = move || App::new().app_data(producer.clone()).route("/orders/{key}", web::post().to(post_order));
    let server = HttpServer::new(app).bind(address)?;
    for address in server.addrs() {
        println!("listening on {address}");
    }

    // SIGTERM lets the requests in hand finish. Ctrl-C drops them, but a send that was accepted goes on.
    let served = server.run().await;
    // This waits for every such send. It is an error if any send of this run has failed.
    client.close().await?;
    Ok(served?)
}

async fn post_order(producer: web::Data<Producer>, key: web::Path<String>, body: web::Bytes) -> HttpResponse {
    let sent = match producer.try_enqueue(Message::new(body).key(key.as_str())) {
        Ok(receipt) => receipt.await,
        Err(TryEnqueueError::Full(_)) => return try_again(),
        Err(refused) => {
            eprintln!("{refused}");
            return HttpResponse::InternalServerError().finish();
        }
    };
    match sent.inspect_err(|error| eprintln!("{error}")) {
        Ok(_) => HttpResponse::Created().finish(),
        Err(error) if error.outcome() == Outcome::NotStored => try_again(),
        // The broker may have it, so the caller must not retry blindly.
        Err(_) => HttpResponse::GatewayTimeout().finish(),
    }
}

fn try_again() -> HttpResponse {
    HttpResponse::ServiceUnavailable().insert_header((RETRY_AFTER, 1)).finish()
}
