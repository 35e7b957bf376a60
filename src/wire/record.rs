//! The message record. The log stores exactly these bytes, so a pull encodes nothing.

use super::{Cursor, properties};
use crate::model::{LogPosition, QueueId, QueueOffset, UnixMillis};
use bytes::BufMut;
use std::net::{IpAddr, SocketAddr};

const MAGIC: u32 = 0xDAA3_20A7;
/// With IPv4 hosts, and without body, topic and properties.
const FIXED_BYTES: usize = 91;
const IPV6_EXTRA_BYTES: usize = 12;
const QUEUE_ID_AT: usize = 12;
const QUEUE_OFFSET_AT: usize = 20;
const POSITION_AT: usize = 28;
const SYS_FLAG_AT: usize = 36;
const STORE_TIME_AT: usize = 56;
/// Every record is longer than this, and its stamp lies within it.
pub const STAMPED_PREFIX_BYTES: usize = STORE_TIME_AT + IPV6_EXTRA_BYTES + 8;

pub mod sys_flag {
    pub const COMPRESSED: i32 = 0x1;
    pub const MULTI_TAG: i32 = 0x2;
    pub const TRANSACTION_MASK: i32 = 0xC;
    pub const PREPARED: i32 = 4;
    pub const COMMIT: i32 = 8;
    pub const ROLLBACK: i32 = 12;
    pub const BORN_HOST_V6: i32 = 0x10;
    pub const STORE_HOST_V6: i32 = 0x20;
    pub const CODEC_MASK: i32 = 0x700;
}

/// The three fields of a record that are known only once the commit core appends it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stamp {
    pub queue_offset: QueueOffset,
    pub position: LogPosition,
    pub store_time: UnixMillis,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    pub queue: QueueId,
    pub user_flag: i32,
    pub stamp: Stamp,
    pub sys_flag: i32,
    pub born_time: UnixMillis,
    pub born_host: SocketAddr,
    pub store_host: SocketAddr,
    pub reconsume_count: i32,
    /// On a committed transaction, the position of its half message.
    pub half_position: LogPosition,
    pub body: &'a [u8],
    pub topic: &'a str,
    pub properties: &'a str,
}

impl<'a> Record<'a> {
    /// Reads the record at the cursor and moves past it.
    pub fn read(input: &mut Cursor<'a>) -> Option<Self> {
        let size = input.u32()? as usize;
        let mut input = Cursor(input.bytes(size.checked_sub(4)?)?);
        (input.u32()? == MAGIC).then_some(())?;
        let _body_crc = input.u32()?;
        let (queue, user_flag) = (QueueId(input.u32()?), input.i32()?);
        let (queue_offset, position) = (QueueOffset(input.u64()?), LogPosition(input.u64()?));
        let (sys_flag, born_time) = (input.i32()?, input.i64()?);
        let born_host = read_host(&mut input, sys_flag & sys_flag::BORN_HOST_V6 != 0)?;
        let stamp = Stamp { queue_offset, position, store_time: input.i64()? };
        let store_host = read_host(&mut input, sys_flag & sys_flag::STORE_HOST_V6 != 0)?;
        let (reconsume_count, half_position) = (input.i32()?, LogPosition(input.u64()?));
        let length = input.u32()?;
        let body = input.bytes(length as usize)?;
        let length = input.u8()?;
        let topic = input.text(length.into())?;
        let length = input.u16()?;
        let properties = input.text(length.into())?;
        Some(Self {
            queue,
            user_flag,
            stamp,
            sys_flag,
            born_time,
            born_host,
            store_host,
            reconsume_count,
            half_position,
            body,
            topic,
            properties,
        })
    }

    pub fn decode(bytes: &'a [u8]) -> Option<Self> {
        Self::read(&mut Cursor(bytes))
    }

    pub fn property(&self, name: &str) -> Option<&'a str> {
        properties::get(self.properties, name)
    }

    pub fn encoded_len(&self) -> usize {
        let ipv6_hosts =
            usize::from(self.born_host.is_ipv6()) + usize::from(self.store_host.is_ipv6());
        let variable = self.body.len() + self.topic.len() + self.properties.len();
        FIXED_BYTES + ipv6_hosts * IPV6_EXTRA_BYTES + variable
    }

    pub fn to_vec(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.encoded_len());
        self.encode(&mut bytes);
        bytes
    }

    /// The caller has checked the topic and the properties against their limits.
    pub fn encode(&self, out: &mut impl BufMut) {
        let host_flags = (i32::from(self.born_host.is_ipv6()) * sys_flag::BORN_HOST_V6)
            | (i32::from(self.store_host.is_ipv6()) * sys_flag::STORE_HOST_V6);
        let other_flags = self.sys_flag & !(sys_flag::BORN_HOST_V6 | sys_flag::STORE_HOST_V6);
        out.put_u32(self.encoded_len() as u32);
        out.put_u32(MAGIC);
        out.put_u32(crc32fast::hash(self.body) & 0x7FFF_FFFF);
        out.put_u32(self.queue.0);
        out.put_i32(self.user_flag);
        out.put_u64(self.stamp.queue_offset.0);
        out.put_u64(self.stamp.position.0);
        out.put_i32(other_flags | host_flags);
        out.put_i64(self.born_time);
        put_host(out, self.born_host);
        out.put_i64(self.stamp.store_time);
        put_host(out, self.store_host);
        out.put_i32(self.reconsume_count);
        out.put_u64(self.half_position.0);
        out.put_u32(self.body.len() as u32);
        out.put_slice(self.body);
        out.put_u8(self.topic.len() as u8);
        out.put_slice(self.topic.as_bytes());
        out.put_u16(self.properties.len() as u16);
        out.put_slice(self.properties.as_bytes());
    }
}

fn read_host(input: &mut Cursor<'_>, is_v6: bool) -> Option<SocketAddr> {
    let ip = if is_v6 { IpAddr::from(input.array::<16>()?) } else { input.array::<4>()?.into() };
    Some(SocketAddr::new(ip, input.u32()? as u16))
}

pub(super) fn put_host(out: &mut impl BufMut, host: SocketAddr) {
    match host.ip() {
        IpAddr::V4(ip) => out.put_slice(&ip.octets()),
        IpAddr::V6(ip) => out.put_slice(&ip.octets()),
    }
    out.put_u32(host.port().into());
}

// The functions below work in place, on at least `STAMPED_PREFIX_BYTES` of an encoded record.

fn field<const N: usize>(record: &[u8], at: usize) -> [u8; N] {
    record[at..at + N].try_into().expect("the slice has N bytes")
}

fn store_time_at(record: &[u8]) -> usize {
    let is_v6 = i32::from_be_bytes(field(record, SYS_FLAG_AT)) & sys_flag::BORN_HOST_V6 != 0;
    STORE_TIME_AT + usize::from(is_v6) * IPV6_EXTRA_BYTES
}

pub fn queue_of(record: &[u8]) -> QueueId {
    QueueId(u32::from_be_bytes(field(record, QUEUE_ID_AT)))
}

impl Stamp {
    pub fn of(record: &[u8]) -> Self {
        Self {
            queue_offset: QueueOffset(u64::from_be_bytes(field(record, QUEUE_OFFSET_AT))),
            position: LogPosition(u64::from_be_bytes(field(record, POSITION_AT))),
            store_time: i64::from_be_bytes(field(record, store_time_at(record))),
        }
    }

    pub fn write_to(&self, record: &mut [u8]) {
        let time_at = store_time_at(record);
        record[QUEUE_OFFSET_AT..][..8].copy_from_slice(&self.queue_offset.0.to_be_bytes());
        record[POSITION_AT..][..8].copy_from_slice(&self.position.0.to_be_bytes());
        record[time_at..][..8].copy_from_slice(&self.store_time.to_be_bytes());
    }
}
