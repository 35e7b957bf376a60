// Drives rocketmq-client-nodejs, as ../README.md describes.

const { connect } = require("node:net");
const { createInterface } = require("node:readline");
const rocketmq = require("rocketmq-client-nodejs");

// The package does not export the protocol's enums.
const [TAG, SQL] = [1, 2];
const [COMMIT, ROLLBACK] = [1, 2];

const tests = connect(Number(process.argv[2]), "127.0.0.1");
const clients = new Map();
const transactions = new Map();
const received = new Map();

function write(fields) {
  tests.write(`${JSON.stringify(fields)}\n`);
}

function build(message) {
  return {
    topic: message.topic,
    body: Buffer.from(message.body, "base64"),
    tag: message.tag ?? undefined,
    keys: message.keys,
    properties: new Map(Object.entries(message.properties)),
    messageGroup: message.group ?? undefined,
    deliveryTimestamp: message.deliver_at ? new Date(message.deliver_at * 1000) : undefined,
    priority: message.priority ?? undefined,
    liteTopic: message.lite_topic ?? undefined,
  };
}

function describe(view) {
  if (view.corrupted) throw new Error("the body does not match its digest");
  return {
    topic: view.topic,
    body: view.body.toString("base64"),
    tag: view.tag,
    keys: view.keys,
    properties: Object.fromEntries(view.properties),
    group: view.messageGroup,
    deliver_at: view.deliveryTimestamp && view.deliveryTimestamp.getTime() / 1000,
    id: view.messageId,
    attempt: view.deliveryAttempt,
  };
}

function callBack(name, success, failure) {
  return async (view) => {
    write({ callback: name, message: describe(view) });
    return view.body.toString() === "fail" ? failure : success;
  };
}

function create({ command, client, address, namespace, user, secret, topics, group, filter, sql }) {
  const options = { endpoints: address, namespace: namespace ?? "" };
  if (user) options.sessionCredentials = { accessKey: user, accessSecret: secret };
  if (command === "producer") {
    const checker = { check: callBack(client, COMMIT, ROLLBACK) };
    return new rocketmq.Producer({ ...options, topic: topics, checker });
  }
  const expression = new rocketmq.FilterExpression(filter, sql ? SQL : TAG);
  options.consumerGroup = group;
  options.subscriptions = new Map(topics.map((topic) => [topic, expression]));
  if (command === "simple_consumer") return new rocketmq.SimpleConsumer(options);
  const { SUCCESS, FAILURE } = rocketmq.ConsumeResult;
  const messageListener = { consume: callBack(client, SUCCESS, FAILURE) };
  return new rocketmq.PushConsumer({ ...options, messageListener });
}

async function run(command) {
  const { client: name, id, seconds } = command;
  const client = clients.get(name);
  switch (command.command) {
    case "producer":
    case "simple_consumer":
    case "push_consumer":
      clients.set(name, create(command));
      return clients.get(name).startup();
    case "send": {
      const receipt = await client.send(build(command.message));
      return { id: receipt.messageId, recall_handle: receipt.recallHandle };
    }
    case "begin": {
      const transaction = client.beginTransaction();
      const receipt = await client.send(build(command.message), transaction);
      transactions.set(receipt.messageId, transaction);
      return { id: receipt.messageId };
    }
    case "commit":
      return transactions.get(id).commit();
    case "roll_back":
      return transactions.get(id).rollback();
    case "recall":
      return (await client.recallMessage(command.topics[0], command.handle)).messageId;
    case "receive": {
      const views = await client.receive(32, seconds * 1000);
      for (const view of views) received.set(name + view.messageId, view);
      return views.map(describe);
    }
    case "ack":
      return client.ack(received.get(name + id));
    case "change_invisibility":
      return client.changeInvisibleDuration(received.get(name + id), seconds * 1000);
    case "close":
      return client.shutdown();
    default:
      throw new Error(`unknown command ${command.command}`);
  }
}

function withCauses(error) {
  return error.cause ? `${error}; ${withCauses(error.cause)}` : `${error}`;
}

createInterface({ input: tests })
  .on("line", (line) => {
    const command = JSON.parse(line);
    run(command).then(
      (result) => write({ number: command.number, result }),
      (error) => write({ number: command.number, error: withCauses(error) }),
    );
  })
  .on("close", () => process.exit());
