//! Android's services, and what stands in for them elsewhere.

#[cfg(not(analysis_only))]
pub mod advice;
#[cfg(not(analysis_only))]
#[cfg(any(soong, feature = "rsbinder"))]
pub mod binder;
#[cfg(any(soong, feature = "rsbinder"))]
pub mod diagnosis;
#[cfg(not(analysis_only))]
#[cfg(any(soong, feature = "rsbinder"))]
pub mod dropbox;
#[cfg(not(analysis_only))]
pub mod logging;
#[cfg(not(analysis_only))]
pub mod packages;
pub mod properties;
#[cfg(not(analysis_only))]
pub mod screen;

pub const ON_ANDROID: bool = cfg!(target_os = "android");
