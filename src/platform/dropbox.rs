//! Hands finished captures to DropBox.

pub fn hand_over(_capture: std::fs::File) -> Result<(), String> {
    Err("this build has no DropBox".into())
}
