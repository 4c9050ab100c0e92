//! Compiles C and C++ programs against an installed prefix, and runs them.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

const SOURCES: &str = env!("CARGO_MANIFEST_DIR");
const STRICT: &str = "-std=c11 -O2 -g -Wall -Wextra -Wpedantic -Werror";
/// Each C program, and how its output starts.
const PROGRAMS: [(&str, &str); 5] = [
    ("examples/hello.c", "hello\n"),
    ("examples/ping_pong.c", "{\"mean_ns\": "),
    ("tests/contract.c", "ok\n"),
    ("tests/production.c", "ok\n"),
    ("tests/topics.c", "ok\n"),
];

static PREFIX: LazyLock<PathBuf> = LazyLock::new(|| {
    let prefix = Path::new(env!("CARGO_TARGET_TMPDIR")).join("c-prefix");
    let built = std::env::current_exe().unwrap().with_file_name("");
    assert!(
        Command::new("bash")
            .arg(format!("{SOURCES}/install"))
            .args([&prefix, &built])
            .status()
            .unwrap()
            .success()
    );
    prefix
});

/// Runs a shell script in the prefix, with a deadline, and returns its output.
fn shell(script: &str) -> String {
    let mut command = Command::new("timeout");
    command.args(["120", "bash", "-ec", script]).current_dir(&*PREFIX).env("SOURCES", SOURCES);
    let output = command.env("LD_LIBRARY_PATH", PREFIX.join("lib")).output().unwrap();
    let [out, err] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success(), "{script}: {}\n{out}{err}", output.status);
    out.into_owned()
}

fn check_programs(binary: &str, flags: &str, runner: &str) {
    for (source, expected) in PROGRAMS {
        let output = shell(&format!(
            "cc {STRICT} \"$SOURCES/{source}\" {flags} -o {binary}; {runner} ./{binary}"
        ));
        assert!(output.starts_with(expected), "{source}: {output}");
    }
}

#[test]
fn c_programs_run_on_the_shared_library() {
    check_programs("plain", "-Iinclude -Llib -lspinwire", "");
}

#[test]
#[ignore = "needs pkg-config and valgrind; .ci/c runs it"]
fn c_programs_found_by_pkg_config_are_clean_under_valgrind() {
    let flags = "$(PKG_CONFIG_PATH=lib/pkgconfig pkg-config --cflags --libs spinwire)";
    check_programs(
        "checked",
        flags,
        "valgrind -q --error-exitcode=9 --leak-check=full --errors-for-leak-kinds=definite,indirect",
    );
}

#[test]
#[ignore = "needs CMake and a C++ compiler; .ci/c runs it"]
fn cmake_builds_static_c_and_shared_cpp() {
    shell(
        "rm -rf build; cmake -S \"$SOURCES/examples\" -B build -DCMAKE_PREFIX_PATH=\"$PWD\"; cmake --build build",
    );
    assert_eq!(shell("LD_LIBRARY_PATH= build/hello; build/counter"), "hello\n3000\n");
}
