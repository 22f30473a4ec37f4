//! The signature in librustutils that the device code uses. Nothing here ever runs.

#[cfg(feature = "oldest")]
pub use modules::system_properties;

#[cfg(feature = "newest")]
pub mod android {
    pub use super::modules::system_properties;
}

mod modules {
    pub mod system_properties {
        #[derive(Debug)]
        pub struct PropertyWatcherError(());

        pub fn read(_: &str) -> Result<Option<String>, PropertyWatcherError> {
            unimplemented!()
        }
    }
}
