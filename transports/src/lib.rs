//! A busy-polling communication engine for trading loops and HPC runtimes.
