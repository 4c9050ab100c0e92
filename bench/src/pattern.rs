//! The content that `--verify` gives a message, which depends on its number and on the position.

use crate::failure::{Failure, Result};

fn word(message: u64, index: usize) -> [u8; 8] {
    let mixed = ((message + 1).rotate_left(32) ^ index as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed ^ mixed >> 32).to_le_bytes()
}

#[cold]
pub fn fill(bytes: &mut [u8], message: u64) {
    for (index, chunk) in bytes.chunks_mut(8).enumerate() {
        chunk.copy_from_slice(&word(message, index)[..chunk.len()]);
    }
}

#[cold]
pub fn check(bytes: &[u8], message: u64) -> Result {
    for (index, chunk) in bytes.chunks(8).enumerate() {
        let expected = word(message, index);
        if let Some(at) = chunk.iter().zip(expected).position(|(&found, wanted)| found != wanted) {
            let (position, found, wanted) = (index * 8 + at, chunk[at], expected[at]);
            return Err(Failure::new(format_args!(
                "check failed: byte {position} of message {message} is {found:#04x}, not {wanted:#04x}"
            )));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn check_notices_a_changed_byte_a_shift_and_another_message() {
        let mut bytes = [0; 43];
        assert!(check(&bytes, 0).is_err());
        fill(&mut bytes, 5);
        check(&bytes, 5).unwrap();
        assert!(check(&bytes, 6).is_err() && check(&bytes[8..], 5).is_err());
        for at in 0..bytes.len() {
            let mut changed = bytes;
            changed[at] ^= 1;
            assert!(check(&changed, 5).unwrap_err().to_string().contains(&format!("byte {at} ")));
        }
    }
}
