//! The frames of lanes, which go only to a peer that has asked for lanes at wireup.

use super::decode::{Fields, MALFORMED, error};
use super::encode::{code, header};
use super::*;

/// What a caller must show to add a lane to an endpoint.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct LaneKey {
    /// The endpoint's index on the side that was called.
    pub endpoint: u32,
    pub secret: u64,
}

/// The memory that a piece is read from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PieceSource {
    Region(u64),
    /// The data of a rendezvous.
    Send(WireRequestId),
}

/// A `slot` names a piece among the unfinished ones of its initiator. A `serial` counts the links
/// that a lane has had.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LaneFrame {
    /// Invites the caller to open further lanes. The body has the routes.
    Offer(LaneKey),
    /// The greeting of a further lane.
    Join {
        key: LaneKey,
        lane: u8,
        route: u8,
        serial: u64,
    },
    Joined,
    /// The sender has closed this link of a lane, and every earlier one.
    End {
        lane: u8,
        serial: u64,
    },
    ReadPiece {
        slot: u8,
        source: PieceSource,
        offset: u64,
        len: u32,
    },
    WritePiece {
        slot: u8,
        address: RemoteAddress,
    },
    /// The start of what a `ReadPiece` asked for, or all of it.
    PieceData {
        slot: u8,
    },
    /// Answers a `WritePiece`, or refuses a `ReadPiece`.
    PieceDone {
        slot: u8,
        outcome: Result<(), Error>,
    },
}

impl LaneFrame {
    pub(super) fn decode(fields: Fields, a: u64, b: u64) -> Result<Self, Error> {
        let Fields { flags, small, medium, .. } = fields;
        let (key, slot) = (LaneKey { endpoint: medium, secret: a }, flags);
        Ok(match fields.kind {
            kind::LANE_OFFER => Self::Offer(key),
            kind::JOIN => Self::Join { key, lane: flags, route: small as u8, serial: b },
            kind::JOINED => Self::Joined,
            kind::LANE_END => Self::End { lane: flags, serial: b },
            kind::READ_PIECE => {
                let source = match small {
                    0 => PieceSource::Region(a),
                    1 => PieceSource::Send(WireRequestId::from_word(a)),
                    _ => return Err(MALFORMED),
                };
                Self::ReadPiece { slot, source, offset: b, len: medium }
            }
            kind::WRITE_PIECE => {
                Self::WritePiece { slot, address: RemoteAddress { region: a, offset: b } }
            }
            kind::PIECE_DATA => Self::PieceData { slot },
            _ => Self::PieceDone { slot, outcome: error(b)?.map_or(Ok(()), Err) },
        })
    }

    pub fn header(self) -> Header {
        match self {
            Self::Offer(key) => header(kind::LANE_OFFER, 0, 0, key.endpoint, [key.secret, 0]),
            Self::Join { key, lane, route, serial } => {
                header(kind::JOIN, lane, route.into(), key.endpoint, [key.secret, serial])
            }
            Self::Joined => header(kind::JOINED, 0, 0, 0, [0, 0]),
            Self::End { lane, serial } => header(kind::LANE_END, lane, 0, 0, [0, serial]),
            Self::ReadPiece { slot, source, offset, len } => {
                let (is_send, name) = match source {
                    PieceSource::Region(region) => (0, region),
                    PieceSource::Send(request) => (1, request.to_word()),
                };
                header(kind::READ_PIECE, slot, is_send, len, [name, offset])
            }
            Self::WritePiece { slot, address } => {
                header(kind::WRITE_PIECE, slot, 0, 0, [address.region, address.offset])
            }
            Self::PieceData { slot } => header(kind::PIECE_DATA, slot, 0, 0, [0, 0]),
            Self::PieceDone { slot, outcome } => {
                header(kind::PIECE_DONE, slot, 0, 0, [0, outcome.err().map_or(0, code).into()])
            }
        }
    }
}
