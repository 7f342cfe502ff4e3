//! Other names that `offline` has for two of the option structs.

pub use crate::actions::init::NewVolume as NewVolumeArgs;
pub use crate::open::VolumeSpec as VolumeArgs;
