//! Gives several sessions one snapshot, with no lock and no right but SELECT.
//!
//! Snapshots are the same if no commit becomes visible between their starts. MariaDB says where in its
//! binlog each one stands. Elsewhere the redo log is no proof, since a commit reaches it a moment before
//! it is seen. So no other statement may be running at first, and none that could commit may begin.

use spanwise_engine::Result;

use crate::database::Session;

const TRIES: usize = 50;

type Sessions = Vec<Box<dyn Session>>;

/// Starts a snapshot in each session, or in the first alone if the server is never quiet.
pub(super) fn share(mut sessions: Sessions) -> Result<Sessions> {
    for _ in 0..if sessions.len() > 1 { TRIES } else { 0 } {
        let has_binlog = binlog_place(&mut *sessions[0])?.is_some();
        if if has_binlog { start_at_one_place(&mut sessions)? } else { start_undisturbed(&mut sessions)? } {
            return Ok(sessions);
        }
    }
    sessions.truncate(1);
    start(&mut sessions).map(|()| sessions)
}

fn start(sessions: &mut Sessions) -> Result<()> {
    let begin = "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY";
    sessions.iter_mut().try_for_each(|session| session.query(begin).map(drop))
}

/// The file and the offset of the session's snapshot, if the server tells them.
pub(super) fn binlog_place(session: &mut dyn Session) -> Result<Option<(String, String)>> {
    let rows =
        session.query("SHOW STATUS WHERE Variable_name IN ('Binlog_snapshot_file', 'Binlog_snapshot_position')")?;
    Ok(match &rows[..] {
        [file, offset] if !file[1].is_empty() => Some((file[1].clone(), offset[1].clone())),
        _ => None,
    })
}

fn start_at_one_place(sessions: &mut Sessions) -> Result<bool> {
    start(sessions)?;
    let places = sessions.iter_mut().map(|session| binlog_place(&mut **session)).collect::<Result<Vec<_>>>()?;
    Ok(places.iter().all(|place| *place == places[0]))
}

fn start_undisturbed(sessions: &mut Sessions) -> Result<bool> {
    // MySQL counts its event scheduler as running. A replica's writers are not counted at all.
    let about = sessions[0].row("SELECT concat_ws(',', @@read_only + 0, @@event_scheduler, @@version)")?.join(",");
    let idle = 1 + u64::from(about.contains(",ON,") && !about.contains("MariaDB"));
    let before = statements_begun(&mut *sessions[0])?;
    if !about.starts_with('0') || status(&mut *sessions[0], "Variable_name = 'Threads_running'")? != idle {
        return Ok(false);
    }
    start(sessions)?;
    Ok(statements_begun(&mut *sessions[0])? == before + sessions.len() as u64)
}

/// Of all statements but those that cannot commit anything.
fn statements_begun(session: &mut dyn Session) -> Result<u64> {
    status(session, "Variable_name LIKE 'Com%' AND Variable_name NOT REGEXP '^Com(pr|_select|_show|_stmt|_admin)'")
}

fn status(session: &mut dyn Session, condition: &str) -> Result<u64> {
    let rows = session.query(&format!("SHOW GLOBAL STATUS WHERE {condition}"))?;
    Ok(rows.iter().filter_map(|row| row[1].parse::<u64>().ok()).sum())
}
