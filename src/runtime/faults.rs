//! The faults of a run that callers tell apart.

/// The command of a build step ran, and failed.
#[derive(Debug, thiserror::Error)]
#[error("it ended with status {status}:\n{log}")]
pub struct StepFailed {
    pub status: i32,
    /// The end of its output.
    pub log: String,
}

/// The command was killed at its time limit.
#[derive(Debug, thiserror::Error)]
#[error("it ran past its time limit")]
pub struct TimedOut;

/// An engine without NVIDIA's container toolkit, in its own words. This is no fault of the image.
#[derive(Debug, thiserror::Error)]
#[error("the runtime cannot reach the GPU: {0}")]
pub struct GpuRefused(pub String);
