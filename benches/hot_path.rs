//! The pieces that every send passes through, for a 1 KiB message: `cargo bench`.

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use ringmq::disk::{Disk, RealDisk};
use ringmq::model::{LogPosition, Now, QueueId, ShardId, TopicId};
use ringmq::store::commit_log::segment::Segment;
use ringmq::store::{
    self, AckMode, AppendBuffer, Batch, Chunk, CommitInput, CommitOutput, Committer, Entry,
    EntryKind, Envelope, Layout, ManagerInput, Origin, Replay, Retention, Sealed, ShardStore,
    StoreResult, StoreSettings, TopicShape, ViewUpdate,
};
use ringmq::wire::frame::{self, FrameWriter, Head, Split};
use ringmq::wire::header::{Encoding, Header};
use ringmq::wire::properties::Indexed;
use ringmq::wire::record::{Record, Stamp};
use std::hint::black_box;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

const TOPIC: TopicId = TopicId(1);
const QUEUES: u32 = 16;
const SEGMENT_BYTES: u32 = 64 << 20;
const BODY: [u8; 1024] = [7; 1024];
const PROPERTIES: &str =
    "UNIQ_KEY\x017F00000100002A9F0000000000000001\x02WAIT\x01true\x02TAGS\x01paid\x02";

fn record(number: u32) -> Record<'static> {
    let host = ([127, 0, 0, 1], 10911).into();
    Record {
        queue: QueueId(number % QUEUES),
        user_flag: 0,
        stamp: Stamp::default(),
        sys_flag: 0,
        born_time: 0,
        born_host: host,
        store_host: host,
        reconsume_count: 0,
        half_position: LogPosition(0),
        body: &BODY,
        topic: "orders",
        properties: PROPERTIES,
    }
}

fn batches(buffer: &mut AppendBuffer, messages: u32) -> Vec<Batch> {
    for record in (0..messages).map(record) {
        buffer.begin(Origin::Producer, None, AppendBuffer::entry_bytes(record.encoded_len()));
        buffer.put_record(
            Envelope::new(EntryKind::MESSAGE, TOPIC),
            &record,
            &Indexed::of(PROPERTIES),
        );
    }
    buffer.take_batches().collect()
}

fn decode_header(criterion: &mut Criterion) {
    let fields = [
        ("a", "checkout"),
        ("b", "orders"),
        ("c", "TBW102"),
        ("d", "4"),
        ("e", "3"),
        ("f", "0"),
        ("g", "1798000000000"),
        ("h", "0"),
        ("i", PROPERTIES),
        ("j", "0"),
        ("k", "false"),
        ("m", "false"),
        ("n", "broker-a"),
    ];
    for (name, encoding) in [("json", Encoding::Json), ("binary", Encoding::RocketMq)] {
        let (mut bytes, mut header) = (Vec::new(), Header::default());
        let writer = FrameWriter::new(&mut bytes, Head::request(encoding, 310, 1));
        fields.iter().fold(writer, |writer, field| writer.field(field.0, field.1)).finish(&BODY);
        let Ok(Split::Whole(frame, _)) = frame::split(&bytes) else { panic!("the frame is whole") };
        criterion.bench_function(&format!("decode_header/{name}"), |bencher| {
            bencher.iter(|| header.decode(encoding, black_box(frame.header)).unwrap());
        });
    }
}

fn build_entries(criterion: &mut Criterion) {
    let mut buffer = AppendBuffer::new(ShardId(0), Default::default());
    let mut group = criterion.benchmark_group("build_entries");
    group.throughput(Throughput::Elements(100));
    group.bench_function("100", |bencher| bencher.iter(|| batches(&mut buffer, 100)));
}

/// A new store replays nothing.
struct NoState;

impl Replay for NoState {
    fn restore(&mut self, _: &store::Checkpoint) -> StoreResult<()> {
        Ok(())
    }
    fn update_view(&mut self, _: &ViewUpdate) {}
    fn replay(&mut self, _: &Chunk) -> StoreResult<()> {
        Ok(())
    }
    fn seal(&mut self, _: Sealed) {}
}

/// The real commit role, with a disk that takes no time.
struct CommitCore {
    committer: Committer,
    write_buffer: Vec<u8>,
}

impl CommitCore {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let retention = Retention::by_age(Duration::from_secs(3600));
        let settings = StoreSettings {
            ack: AckMode::Durable,
            segment_bytes: SEGMENT_BYTES,
            retention,
            tail_bytes: 0,
            large_frame_bytes: 128 << 10,
            shards: 1,
            is_packed: false,
        };
        let (disk, layout): (Arc<dyn Disk>, _) = (Arc::new(RealDisk), Layout::new(folder.path()));
        let recovered = store::recover(
            &disk,
            &layout,
            settings,
            (&mut NoState, None),
            1,
            &|| false,
            Now::default(),
        );
        let mut committer = recovered.unwrap().committer;
        committer.restore_topic(TOPIC, TopicShape::new(QUEUES, true), Vec::new());
        Self { committer, write_buffer: vec![0; 4 << 20] }
    }

    /// Returns what would go to the shard, which is also where it would be freed.
    fn commit(&mut self, batches: Vec<Batch>) -> Vec<CommitOutput> {
        let (committer, mut for_shard) = (&mut self.committer, Vec::new());
        batches.into_iter().for_each(|batch| committer.handle(CommitInput::Append(batch)));
        while let Some(write) = committer.poll_write(Now::default()) {
            committer.fill(black_box(&mut self.write_buffer[..write.length]));
            committer.write_done(Now::default());
            for_shard.extend(committer.take_outputs());
        }
        for_shard
    }

    /// Plays the segment manager and the shard.
    fn answer(&mut self, outputs: &[CommitOutput]) {
        for output in outputs {
            self.committer.handle(match output {
                CommitOutput::Dispatch(shard, dispatch) if dispatch.wants_report => {
                    CommitInput::Applied(*shard)
                }
                CommitOutput::Manager(ManagerInput::SegmentWanted(_)) => {
                    let base = self.committer.open_segment().plus(SEGMENT_BYTES as usize);
                    CommitInput::Segment(Segment { base, size: SEGMENT_BYTES, salt: base.0 })
                }
                _ => continue,
            });
        }
    }
}

/// Another thread builds the entries, so that they come from another core's cache, as in a broker.
fn commit_core(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("commit_core");
    for messages in [1, 100, 800] {
        let (sender, built) = mpsc::sync_channel(1);
        std::thread::spawn(move || {
            let mut buffer = AppendBuffer::new(ShardId(0), Default::default());
            while sender.send(batches(&mut buffer, messages)).is_ok() {}
        });
        let mut core = CommitCore::new();
        let mut one_frame = || {
            let batches = built.recv().unwrap();
            let started = Instant::now();
            let outputs = core.commit(batches);
            let took = started.elapsed();
            core.answer(&outputs);
            took
        };
        group.throughput(Throughput::Elements(messages.into()));
        group.bench_function(BenchmarkId::new("messages_in_a_frame", messages), |bencher| {
            bencher.iter_custom(|frames| (0..frames).map(|_| one_frame()).sum());
        });
    }
}

fn index_entries(criterion: &mut Criterion) {
    let outputs = CommitCore::new()
        .commit(batches(&mut AppendBuffer::new(ShardId(0), Default::default()), 800));
    let Some(CommitOutput::Dispatch(_, dispatch)) = outputs.first() else {
        panic!("a frame was written")
    };
    let mut group = criterion.benchmark_group("index_entries");
    group.throughput(Throughput::Elements(800));
    group.bench_function("800", |bencher| {
        bencher.iter(|| {
            let mut store = ShardStore::new(0);
            let entries =
                dispatch.chunks.iter().flat_map(|chunk| Entry::all(&chunk.entries, chunk.position));
            entries.filter_map(|(position, entry)| store.apply(position, &entry)).count()
        });
    });
}

criterion_group!(benches, decode_header, build_entries, commit_core, index_entries);
criterion_main!(benches);
