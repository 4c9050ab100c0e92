//! The parts of libfabric's binary interface that the provider uses, under their C names.
//!
//! Structures are declared as in 1.17. Later versions only append fields, so these are prefixes.
//! The macros also record each declaration, and a test has the C compiler check the record.

#![allow(non_camel_case_types)]

macro_rules! constants {
    ($($type:ty { $($name:ident = $value:expr,)* })*) => {
        $($(pub const $name: $type = $value;)*)*

        /// C expressions, and the values that they must have.
        #[cfg(test)]
        pub(super) const FACTS: &[(&str, u64)] = &[$($((stringify!($name), $name as u64),)*)*];
    };
}

macro_rules! structures {
    ($($name:ident { $($field:ident: $type:ty,)* })*) => {
        $(
            #[derive(Clone, Copy)]
            #[repr(C)]
            pub struct $name { $(pub $field: $type,)* }
        )*

        /// C expressions, and the values that they must have.
        #[cfg(test)]
        pub(super) const FACTS: &[(&str, u64)] = &[$(
            (concat!("sizeof(struct ", stringify!($name), ")"), size_of::<$name>() as u64),
            $(
                (
                    concat!("offsetof(struct ", stringify!($name), ", ", stringify!($field), ")"),
                    std::mem::offset_of!($name, $field) as u64,
                ),
                (
                    concat!("sizeof(((struct ", stringify!($name), " *)0)->", stringify!($field), ")"),
                    size_of::<$type>() as u64,
                ),
            )*
        )*];
    };
}

mod constants;
mod operations;
mod structures;

pub use constants::*;
pub use operations::*;
pub use structures::*;

/// A version as libfabric packs it.
pub const fn version(major: u32, minor: u32) -> u32 {
    major << 16 | minor
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    #[ignore = "needs libfabric's headers"]
    fn every_layout_and_constant_equals_that_of_the_headers() {
        let headers = [
            "fi_atomic",
            "fi_cm",
            "fi_collective",
            "providers/fi_log",
            "fi_tagged",
            "providers/fi_prov",
        ];
        let mut source = headers.map(|name| format!("#include <rdma/{name}.h>\n")).concat();
        for (expression, value) in [constants::FACTS, structures::FACTS, operations::FACTS].concat()
        {
            let expression = expression.replace("r#", "");
            source += &format!("_Static_assert({expression} == {value}ull, \"{expression}\");\n");
        }
        let mut compiler = Command::new("cc")
            .args(["-fsyntax-only", "-xc", "-"])
            .stdin(Stdio::piped())
            .spawn()
            .unwrap();
        compiler.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
        assert!(compiler.wait().unwrap().success());
    }
}
