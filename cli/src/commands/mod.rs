pub mod accept;
pub mod init;
pub mod plan;
pub mod run;
pub mod sql;
pub mod status;
pub mod verify;
