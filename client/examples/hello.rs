//! Sends a message and receives it: `cargo run -p geminga-client --example hello [HOST:6660]`.

use geminga_client::{Client, Message, Place, Result};

#[tokio::main]
async fn main() -> Result<()> {
    let address = std::env::args().nth(1).unwrap_or("127.0.0.1:6660".into());
    let client = Client::connect(&address).await?;

    let producer = client.producer("greetings").create().await?;
    producer.send(Message::new("hello from Rust").with_key("en")).await?;
    producer.close().await?;

    let mut consumer =
        client.consumer("greetings", "me").start_at(Place::Earliest).subscribe().await?;
    let received = consumer.receive().await?;
    println!("{}", String::from_utf8_lossy(&received.message.payload));
    consumer.ack(received.id).await?;
    consumer.close().await
}
