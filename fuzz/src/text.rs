//! Addresses, keys, names and settings, as bytes and as text.

use spinwire::{Address, Builder, Key, Name};

/// Whatever is accepted must read back as the same value.
pub fn run(data: &[u8]) {
    let text = String::from_utf8_lossy(data);
    for address in [Address::from_bytes(data), text.parse()].into_iter().flatten() {
        assert_eq!(address.to_string().parse(), Ok(address));
        assert_eq!(Address::from_bytes(&address.to_bytes()), Ok(address));
    }
    if let Ok(key) = Key::from_bytes(data) {
        assert_eq!(key.to_bytes(), data);
    }
    if let Ok(size) = spinwire::parse_size(&text) {
        assert_eq!(spinwire::parse_size(&size.to_string()), Ok(size));
    }
    if let Some((name, value)) = text.split_once('=') {
        let mut builder = Builder::ignoring_environment();
        let before = format!("{builder:?}");
        assert!(builder.set(name, value).is_ok() || format!("{builder:?}") == before);
    }
    // Anything else with a colon may be a host's name, which would be looked up.
    if (!text.contains(':') || text.trim().parse::<std::net::SocketAddr>().is_ok())
        && let Ok(name) = text.parse::<Name>()
    {
        assert_eq!(name.to_string().parse(), Ok(name));
    }
}
