//! Drives the `rocketmq` crate, as ../README.md describes.

mod message;

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rocketmq::conf::{ClientOption, ProducerOption, SimpleConsumerOption};
use rocketmq::model::common::{FilterExpression, FilterType};
use rocketmq::model::message::MessageView;
use rocketmq::model::transaction::{Transaction, TransactionResolution};
use rocketmq::{Producer, SimpleConsumer};
use serde::Deserialize;
use serde_json::{Value, json};

use message::Message;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Command {
    number: u64,
    command: String,
    client: String,
    address: String,
    topics: Vec<String>,
    user: Option<String>,
    secret: String,
    group: String,
    filter: String,
    sql: bool,
    message: Message,
    id: String,
    seconds: u64,
}

struct Consumer {
    client: SimpleConsumer,
    topic: String,
    filter: FilterExpression,
}

/// Commits, or else rolls back. The crate's transaction is of a type that cannot be named.
type Ending = Box<dyn FnOnce(bool) -> tokio::task::JoinHandle<Result<()>> + Send>;

struct Table<T>(Mutex<HashMap<String, T>>);

impl<T> Table<T> {
    fn new() -> Self {
        Self(Mutex::default())
    }

    fn put(&self, key: impl Into<String>, value: T) {
        self.0.lock().unwrap().insert(key.into(), value);
    }

    fn take(&self, key: &str) -> Result<T> {
        self.0.lock().unwrap().remove(key).with_context(|| format!("{key} is unknown"))
    }
}

impl<T> Table<Arc<T>> {
    fn get(&self, key: &str) -> Result<Arc<T>> {
        self.0.lock().unwrap().get(key).cloned().with_context(|| format!("{key} is unknown"))
    }
}

struct Driver {
    output: Mutex<TcpStream>,
    producers: Table<Arc<Producer>>,
    consumers: Table<Arc<Consumer>>,
    transactions: Table<Ending>,
    received: Table<MessageView>,
}

impl Driver {
    fn write(&self, line: &Value) {
        self.output.lock().unwrap().write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    async fn run(&'static self, command: Command) -> Result<Value> {
        let name = command.client.clone();
        match command.command.as_str() {
            "producer" => self.producers.put(name, self.start_producer(command).await?.into()),
            "simple_consumer" => self.consumers.put(name, start_consumer(command).await?.into()),
            "send" => {
                let message = command.message.build(false)?;
                let receipt = self.producers.get(&name)?.send(message).await?;
                return Ok(json!({"id": receipt.message_id()}));
            }
            "begin" => return self.begin(&name, command.message).await,
            "commit" => self.transactions.take(&command.id)?(true).await??,
            "roll_back" => self.transactions.take(&command.id)?(false).await??,
            "receive" => return self.receive(&name, Duration::from_secs(command.seconds)).await,
            "ack" => {
                let view = self.received.take(&format!("{name}{}", command.id))?;
                self.consumers.get(&name)?.client.ack(&view).await?;
            }
            "close" => match self.producers.take(&name) {
                Ok(producer) => Arc::into_inner(producer).context("in use")?.shutdown().await?,
                Err(_) => {
                    let consumer = Arc::into_inner(self.consumers.take(&name)?);
                    consumer.context("in use")?.client.shutdown().await?;
                }
            },
            unknown => bail!("unknown command {unknown}"),
        }
        Ok(Value::Null)
    }

    async fn start_producer(&'static self, command: Command) -> Result<Producer> {
        let connection = connection(&command);
        let mut option = ProducerOption::default();
        option.set_topics(command.topics);
        let checker = Box::new(move |_, view: MessageView| {
            self.write(&json!({"callback": command.client, "message": Message::from(&view)}));
            match view.body() {
                b"fail" => TransactionResolution::ROLLBACK,
                _ => TransactionResolution::COMMIT,
            }
        });
        let mut producer = Producer::new_transaction_producer(option, connection, checker)?;
        producer.start().await?;
        Ok(producer)
    }

    async fn begin(&self, name: &str, message: Message) -> Result<Value> {
        let producer = self.producers.get(name)?;
        let transaction = producer.send_transaction_message(message.build(true)?).await?;
        let id = transaction.message_id().to_owned();
        let ending = move |commits| {
            let end = if commits { transaction.commit() } else { transaction.rollback() };
            tokio::spawn(async { Ok(end.await?) })
        };
        self.transactions.put(&id, Box::new(ending));
        Ok(json!({"id": id}))
    }

    async fn receive(&self, name: &str, invisible: Duration) -> Result<Value> {
        let Consumer { client, topic, filter } = &*self.consumers.get(name)?;
        let views = client.receive_with(topic, filter, 32, invisible).await?;
        let messages = json!(views.iter().map(Message::from).collect::<Vec<_>>());
        for view in views {
            self.received.put(format!("{name}{}", view.message_id()), view);
        }
        Ok(messages)
    }
}

fn connection(command: &Command) -> ClientOption {
    let mut option = ClientOption::default();
    option.set_access_url(&command.address);
    if let Some(user) = &command.user {
        option.set_access_key(user);
        option.set_secret_key(&command.secret);
    }
    option
}

async fn start_consumer(command: Command) -> Result<Consumer> {
    let mut option = SimpleConsumerOption::default();
    option.set_consumer_group(&command.group);
    option.set_topics(command.topics.clone());
    let mut client = SimpleConsumer::new(option, connection(&command))?;
    client.start().await?;
    let kind = if command.sql { FilterType::Sql } else { FilterType::Tag };
    let filter = FilterExpression::new(kind, command.filter);
    Ok(Consumer { client, topic: command.topics[0].clone(), filter })
}

fn main() -> Result<()> {
    let port: u16 = std::env::args().nth(1).context("no port given")?.parse()?;
    let tests = TcpStream::connect(("127.0.0.1", port))?;
    let driver: &Driver = Box::leak(Box::new(Driver {
        output: Mutex::new(tests.try_clone()?),
        producers: Table::new(),
        consumers: Table::new(),
        transactions: Table::new(),
        received: Table::new(),
    }));
    let runtime = tokio::runtime::Runtime::new()?;
    for line in BufReader::new(tests).lines() {
        let command: Command = serde_json::from_str(&line?)?;
        let number = command.number;
        runtime.spawn(async move {
            driver.write(&match driver.run(command).await {
                Ok(result) => json!({"number": number, "result": result}),
                Err(error) => json!({"number": number, "error": format!("{error:#}")}),
            });
        });
    }
    Ok(())
}
