// A consumer written by hand on amqplib and avsc, printing what `avropub consume` prints.
// Usage: consume.js SCHEMA PORT QUEUE COUNT
const fs = require("fs");
const avro = require("avsc");

const [, , schemaPath, port, queue, count] = process.argv;
const type = avro.Type.forSchema(JSON.parse(fs.readFileSync(schemaPath, "utf8")));

async function main() {
  const connection = await require("amqplib").connect(`amqp://127.0.0.1:${port}`, { noDelay: true });
  const channel = await connection.createChannel();
  await channel.prefetch(1000);
  let lines = [];
  let seen = 0;
  await new Promise((done) =>
    channel.consume(queue, (message) => {
      const { messageId, headers } = message.properties;
      const value = type.fromBuffer(message.content.subarray(5));
      const { subject, version } = headers;
      lines.push(JSON.stringify({ message_id: messageId, subject, version, headers, value }) + "\n");
      const isLast = ++seen === Number(count);
      if (lines.length === 250 || isLast) {
        process.stdout.write(lines.join(""));
        lines = [];
        channel.ack(message, true);
      }
      if (isLast) done();
    }),
  );
  await channel.close();
  await connection.close();
}

main();
