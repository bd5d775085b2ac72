//! Moves a message from one topic to another exactly once:
//! `cargo run -p geminga-client --example transaction [HOST:6660]`.

use std::time::Duration;

use geminga_client::{Client, Message, Place, Result};

#[tokio::main]
async fn main() -> Result<()> {
    let address = std::env::args().nth(1).unwrap_or("127.0.0.1:6660".into());
    let client = Client::connect(&address).await?;

    let shop = client.producer("orders").create().await?;
    shop.send(Message::new("hello from a transaction")).await?;
    shop.close().await?;

    let mut orders =
        client.consumer("orders", "billing").start_at(Place::Earliest).subscribe().await?;
    let invoices = client.producer("invoices").create().await?;

    let order = orders.receive().await?;
    let transaction = client.begin_transaction(Duration::from_secs(30)).await?;
    orders.ack_in(&transaction, order.id);
    invoices.enqueue_in(&transaction, Message::new(order.message.payload)).await?;
    transaction.commit().await?;

    orders.close().await?;
    invoices.close().await?;

    let mut customer =
        client.consumer("invoices", "customer").start_at(Place::Earliest).subscribe().await?;
    let invoice = customer.receive().await?;
    println!("{}", String::from_utf8_lossy(&invoice.message.payload));
    customer.ack(invoice.id).await?;
    customer.close().await
}
