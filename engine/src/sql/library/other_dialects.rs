//! Functions that analysts bring from other databases and that we lack, each with the one to use.

use super::Library;

pub(super) fn register(library: &mut Library) {
    library.refuse("dateadd timestampadd timestamp_add(any...)", "use x + INTERVAL (n) DAY");
    library.refuse("timestampdiff timestamp_diff(any...)", "use date_diff('day', a, b)");
    library.refuse("getdate sysdate(any...)", "use now()");
    library.refuse("curdate(any...)", "use current_date");
    library.refuse("convert_timezone convert_tz(any...)", "use x AT TIME ZONE 'Europe/Berlin'");
    library.refuse("format_date format_timestamp(any...)", "use strftime(x, format)");
    library.refuse("parse_date parse_timestamp str_to_date(any...)", "use strptime(text, format)");
    library.refuse("iff iif(any...)", "use if(condition, a, b)");
    library.refuse("isnull(any...)", "use coalesce(a, b), or x IS NULL");
    library.refuse("safe_divide div0(any...)", "use a / nullif(b, 0)");
    library.refuse("charindex locate(any...)", "use instr(text, sought)");
    library.refuse("regexp_substr(any...)", "use regexp_extract(text, pattern)");
    library.refuse("generate_subscripts(any...)", "use unnest(list) WITH ORDINALITY in FROM");
    library.refuse("parse_json(any...)", "use CAST(text AS json)");
}
