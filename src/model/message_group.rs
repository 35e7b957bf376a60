//! Chooses the queue for a message group, whose messages must stay in order.

use super::tag_hash;
use std::hash::Hasher;

/// The queue that RocketMQ's proxy picks, so a group keeps its queue when it moves here: a jump
/// consistent hash of Java's hash of the string.
pub fn queue_of_group(group: &str, queues: u32) -> u32 {
    let (mut state, mut queue) = (i64::from(tag_hash(group)).cast_unsigned(), 0);
    loop {
        state = state.wrapping_mul(2_862_933_555_777_941_757).wrapping_add(1);
        let chance = f64::from(((state >> 33) as i32).wrapping_add(1)) / 2f64.powi(31);
        match u32::try_from((f64::from(queue + 1) / chance) as i32) {
            Ok(next) if next < queues => queue = next,
            _ => return queue,
        }
    }
}

/// The index in a route that the Java and Go gRPC clients pick: SipHash-2-4, with Guava's key.
pub fn grpc_index(key: &str, count: usize) -> usize {
    #[expect(deprecated, reason = "its successor does not promise to stay SipHash-2-4")]
    let mut hasher =
        std::hash::SipHasher::new_with_keys(0x0706_0504_0302_0100, 0x0f0e_0d0c_0b0a_0908);
    hasher.write(key.as_bytes());
    hasher.finish().cast_signed().rem_euclid(count as i64) as usize
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_queue_takes_its_share_of_groups_and_moves_no_other() {
        let groups = (0..1000).map(|number| format!("order-{number}"));
        let pairs = groups.map(|group| (queue_of_group(&group, 4), queue_of_group(&group, 5)));
        let moved: Vec<_> = pairs.filter(|(before, after)| before != after).collect();
        assert!(moved.iter().all(|&(_, after)| after == 4));
        assert!((150..250).contains(&moved.len()), "{}", moved.len());
    }
}
