//! A worker's identity and address, as bytes and as text.

use core::{fmt, str::FromStr};

use arrayvec::ArrayVec;

use super::{Error, Routes};

/// A worker's identity: random, public, and new at each start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WorkerId(pub(crate) u64);

impl WorkerId {
    /// An identity from a random number.
    pub const fn new(number: u64) -> Self {
        Self(number)
    }

    /// The identity as a number.
    pub const fn get(self) -> u64 {
        self.0
    }
}

impl fmt::Display for WorkerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// Everything needed to connect to one worker, including its secret.
///
/// It prints and parses as one line of text, and converts to at most [`Address::MAX_BYTES`] bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Address {
    pub(crate) id: WorkerId,
    pub(crate) secret: u64,
    pub(crate) routes: Routes,
}

const PREFIX: &str = "spinwire:";
/// The top two bits of the first byte; the other six hold the length of the routes.
const FORMAT: u8 = 0b01 << 6;
/// The first byte, the identity and the secret.
const FIXED_BYTES: usize = 17;

static_assertions::const_assert_eq!(FIXED_BYTES + Routes::MAX_BYTES + 1, Address::MAX_BYTES);

impl Address {
    /// The longest that [`Address::to_bytes`] can be.
    pub const MAX_BYTES: usize = 64;

    /// The worker at this address.
    pub fn id(&self) -> WorkerId {
        self.id
    }

    /// The address as bytes, padded with zeros.
    pub fn to_bytes(&self) -> [u8; Self::MAX_BYTES] {
        let routes = self.routes.as_bytes();
        let end = FIXED_BYTES + routes.len();
        let mut bytes = [0; Self::MAX_BYTES];
        bytes[0] = FORMAT | routes.len() as u8;
        bytes[1..9].copy_from_slice(&self.id.0.to_le_bytes());
        bytes[9..FIXED_BYTES].copy_from_slice(&self.secret.to_le_bytes());
        bytes[FIXED_BYTES..end].copy_from_slice(routes);
        bytes[end] = checksum(&bytes[..end]);
        bytes
    }

    /// Reads what [`Address::to_bytes`] wrote, with or without the padding.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        const CUT_SHORT: Error = Error::Invalid("the address is cut short");
        let (&first, rest) = bytes.split_first().ok_or(Error::Invalid("the address is empty"))?;
        if first & 0xc0 != FORMAT {
            return Err(Error::Invalid("the address is not in a format that this version knows"));
        }
        let (id, rest) = rest.split_first_chunk().ok_or(CUT_SHORT)?;
        let (secret, rest) = rest.split_first_chunk().ok_or(CUT_SHORT)?;
        let (routes, rest) = rest.split_at_checked(usize::from(first & 0x3f)).ok_or(CUT_SHORT)?;
        let (&sum, padding) = rest.split_first().ok_or(CUT_SHORT)?;
        if padding.iter().any(|&byte| byte != 0) {
            return Err(Error::Invalid("the address has extra data at its end"));
        }
        let routes = Routes::new(routes)
            .filter(|it| sum == checksum(&bytes[..FIXED_BYTES + it.as_bytes().len()]))
            .ok_or(Error::Invalid("the address is damaged: its checksum does not match"))?;
        let (id, secret) = (u64::from_le_bytes(*id), u64::from_le_bytes(*secret));
        Ok(Self { id: WorkerId(id), secret, routes })
    }
}

/// A CRC-8, which notices any one mistyped character.
pub(crate) fn checksum(bytes: &[u8]) -> u8 {
    let shift = |crc: u8, _| (crc << 1) ^ if crc & 0x80 == 0 { 0 } else { 0x07 };
    bytes.iter().fold(0xff, |crc, byte| (0..8).fold(crc ^ byte, shift))
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let used = FIXED_BYTES + self.routes.as_bytes().len() + 1;
        f.write_str(PREFIX)?;
        self.to_bytes()[..used].iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

/// Leaves the secret out, so that it does not reach a log by accident.
impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Address({})", self.id)
    }
}

impl FromStr for Address {
    type Err = Error;

    /// Forgives what pasting does to text: white space anywhere, quotes around it, another case.
    fn from_str(text: &str) -> Result<Self, Error> {
        let blank = |c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}');
        let text = text.trim_matches(|c| blank(c) || "\"'`“”‘’".contains(c));
        let digits = match text.split_at_checked(PREFIX.len()) {
            Some((prefix, digits)) if prefix.eq_ignore_ascii_case(PREFIX) => digits,
            _ => return Err(Error::Invalid("an address starts with `spinwire:`")),
        };
        let mut digits = digits.chars().filter(|&c| !blank(c)).map(|c| {
            c.to_digit(16)
                .ok_or(Error::Invalid("an address has only hexadecimal digits after `spinwire:`"))
        });
        let mut bytes = ArrayVec::<u8, { Self::MAX_BYTES }>::new();
        while let Some(high) = digits.next() {
            let low = digits.next().unwrap_or(Err(Error::Invalid("the address is cut short")));
            let byte = (high? << 4 | low?) as u8;
            bytes.try_push(byte).map_err(|_| Error::Invalid("the address is too long"))?;
        }
        Self::from_bytes(&bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample(routes: usize) -> Address {
        Address {
            id: WorkerId(0x1234),
            secret: u64::MAX - 5,
            routes: Routes::new(&[7; 46][..routes]).unwrap(),
        }
    }

    #[test]
    fn address_survives_text_and_bytes() {
        for address in (0..=Routes::MAX_BYTES).map(sample) {
            assert_eq!(address.to_string().parse(), Ok(address));
            assert_eq!(Address::from_bytes(&address.to_bytes()), Ok(address));
        }
    }

    #[test]
    fn pasted_address_reads_like_a_clean_one() {
        let text = sample(5).to_string();
        let wrapped = format!("{}\r\n  {}", &text[..21], &text[21..]);
        for pasted in [
            format!("  {text}\r\n"),
            format!("\u{feff}\"{text}\""),
            format!("`{text}`"),
            format!("“{text}”"),
            text.to_uppercase(),
            wrapped,
        ] {
            assert_eq!(pasted.parse(), Ok(sample(5)), "{pasted:?}");
        }
    }

    #[test]
    fn any_cut_or_mistyped_character_is_an_error() {
        let text = sample(5).to_string();
        for at in 0..text.len() {
            assert!(text[..at].parse::<Address>().is_err());
            let mut typo = text.clone();
            typo.replace_range(at..=at, if &text[at..=at] == "3" { "4" } else { "3" });
            assert!(typo.parse::<Address>().is_err(), "{typo}");
        }
    }
}
