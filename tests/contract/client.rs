//! Connecting and closing.

use crate::Server;

contract_tests! {
    everywhere: [closes_twice_with_the_same_result],
}

async fn closes_twice_with_the_same_result(server: Server) {
    let client = server.client().await;
    client.close().await.unwrap();
    client.clone().close().await.unwrap();
}
