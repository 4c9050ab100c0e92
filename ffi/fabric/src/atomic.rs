//! The arithmetic of `fi_atomic`. An element of any type is held as its bits, in a `u128`.

use std::cmp::Ordering;

use crate::abi::*;
use crate::error::{Code, Result, ensure};

const _: () =
    assert!(cfg!(target_endian = "little"), "elements cross the wire as they lie in memory");

/// The most bytes of elements in one call.
pub const MAX_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Family {
    Base,
    Fetch,
    Compare,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Number {
    Signed,
    Unsigned,
    Real,
    Complex,
}

/// An operation that is valid for its family and datatype.
#[derive(Clone, Copy)]
pub struct AtomicOp {
    family: Family,
    datatype: u32,
    op: u32,
    number: Number,
    size: usize,
}

impl AtomicOp {
    pub fn new(family: Family, datatype: u32, op: u32) -> Result<Self> {
        let (number, size) = match datatype {
            FI_INT8 | FI_INT16 | FI_INT32 | FI_INT64 => (Number::Signed, 1 << (datatype / 2)),
            FI_UINT8 | FI_UINT16 | FI_UINT32 | FI_UINT64 => (Number::Unsigned, 1 << (datatype / 2)),
            FI_INT128 => (Number::Signed, 16),
            FI_UINT128 => (Number::Unsigned, 16),
            FI_FLOAT => (Number::Real, 4),
            FI_DOUBLE => (Number::Real, 8),
            FI_FLOAT_COMPLEX => (Number::Complex, 8),
            FI_DOUBLE_COMPLEX => (Number::Complex, 16),
            _ => return Err(Code(FI_EOPNOTSUPP)),
        };
        let in_family = match family {
            Family::Base => op <= FI_ATOMIC_WRITE && op != FI_ATOMIC_READ,
            Family::Fetch => op <= FI_ATOMIC_WRITE,
            Family::Compare => (FI_CSWAP..=FI_MSWAP).contains(&op),
        };
        let suits_type = match op {
            FI_BOR | FI_BAND | FI_BXOR | FI_MSWAP => {
                matches!(number, Number::Signed | Number::Unsigned)
            }
            FI_MIN | FI_MAX | FI_CSWAP_LE | FI_CSWAP_LT | FI_CSWAP_GE | FI_CSWAP_GT => {
                number != Number::Complex
            }
            _ => true,
        };
        ensure(in_family && suits_type, FI_EOPNOTSUPP)?;
        Ok(Self { family, datatype, op, number, size })
    }

    pub fn to_bytes(self) -> [u8; 3] {
        [self.family as u8, self.datatype as u8, self.op as u8]
    }

    pub fn from_bytes([family, datatype, op]: [u8; 3]) -> Option<Self> {
        let family = *[Family::Base, Family::Fetch, Family::Compare].get(usize::from(family))?;
        Self::new(family, datatype.into(), op.into()).ok()
    }

    /// Of one element, in bytes.
    pub fn size(self) -> usize {
        self.size
    }

    /// The most elements in one call.
    pub fn max_count(self) -> usize {
        MAX_BYTES / self.size
    }

    pub fn fetches(self) -> bool {
        self.family != Family::Base
    }

    pub fn compares(self) -> bool {
        self.family == Family::Compare
    }

    /// Only an operation that may write its target has operands.
    pub fn writes(self) -> bool {
        self.op != FI_ATOMIC_READ
    }

    /// The target's new value, or `None` if it stays as it is.
    pub fn apply(self, target: u128, operand: u128, compare: u128) -> Option<u128> {
        use Ordering::{Equal, Greater, Less};
        let swap_if = |holds: bool| holds.then_some(operand);
        let compared = || self.order(compare, target);
        let truth = |bits| self.order(bits, 0) != Some(Equal);
        let is_integer = matches!(self.number, Number::Signed | Number::Unsigned);
        let boolean = |holds: bool| match is_integer {
            true => Some(holds.into()),
            false => Some(self.encode([holds.into(), 0.0])),
        };
        let ([a, b], [c, d]) = (self.decode(target), self.decode(operand));
        match self.op {
            FI_MIN => swap_if(self.order(operand, target) == Some(Less)),
            FI_MAX => swap_if(self.order(operand, target) == Some(Greater)),
            FI_SUM if is_integer => Some(target.wrapping_add(operand)),
            FI_SUM => Some(self.encode([a + c, b + d])),
            FI_PROD if is_integer => Some(target.wrapping_mul(operand)),
            FI_PROD => Some(self.encode([a * c - b * d, a * d + b * c])),
            FI_LOR => boolean(truth(target) || truth(operand)),
            FI_LAND => boolean(truth(target) && truth(operand)),
            FI_LXOR => boolean(truth(target) != truth(operand)),
            FI_BOR => Some(target | operand),
            FI_BAND => Some(target & operand),
            FI_BXOR => Some(target ^ operand),
            FI_ATOMIC_WRITE => Some(operand),
            FI_CSWAP => swap_if(compared() == Some(Equal)),
            FI_CSWAP_NE => swap_if(compared() != Some(Equal)),
            FI_CSWAP_LE => swap_if(matches!(compared(), Some(Less | Equal))),
            FI_CSWAP_LT => swap_if(compared() == Some(Less)),
            FI_CSWAP_GE => swap_if(matches!(compared(), Some(Greater | Equal))),
            FI_CSWAP_GT => swap_if(compared() == Some(Greater)),
            FI_MSWAP => Some(operand & compare | target & !compare),
            _ => None,
        }
    }

    /// As C compares. Complex numbers are only tested for equality.
    fn order(self, left: u128, right: u128) -> Option<Ordering> {
        let signed = |bits: u128| (bits << (128 - 8 * self.size)) as i128;
        match self.number {
            Number::Signed => Some(signed(left).cmp(&signed(right))),
            Number::Unsigned => Some(left.cmp(&right)),
            Number::Real | Number::Complex => self.decode(left).partial_cmp(&self.decode(right)),
        }
    }

    /// The real and imaginary parts. A `float` sum or product that is computed as a `double` and
    /// then rounded is exact, since a `double` has more than twice the digits.
    fn decode(self, bits: u128) -> [f64; 2] {
        match self.datatype {
            FI_FLOAT | FI_FLOAT_COMPLEX => {
                [0, 32].map(|shift| f32::from_bits((bits >> shift) as u32).into())
            }
            _ => [0, 64].map(|shift| f64::from_bits((bits >> shift) as u64)),
        }
    }

    /// A real number's imaginary part lands beyond its size, where it is never stored.
    fn encode(self, [real, imaginary]: [f64; 2]) -> u128 {
        match self.datatype {
            FI_FLOAT | FI_FLOAT_COMPLEX => {
                u128::from((real as f32).to_bits()) | u128::from((imaginary as f32).to_bits()) << 32
            }
            _ => u128::from(real.to_bits()) | u128::from(imaginary.to_bits()) << 64,
        }
    }
}
