//! ringmq's own request, with which `ringmq backup` lists and reads the store's files.

use super::request::Request;
use super::response::{Answer, Response};
use crate::store::commit_log::FORMAT_VERSION;
use crate::wire::backup::{LIST, MOST_PIECE_BYTES, Piece, READ};
use crate::wire::codes::response as code;

pub(super) async fn serve(request: Request) -> Answer {
    match request.text("step")? {
        LIST => list(&request).await,
        READ => read(&request).await,
        _ => Err(Response::new(code::INVALID_PARAMETER, "the step must be list or read")),
    }
}

async fn list(request: &Request) -> Answer {
    if request.required::<u16>("format")? != FORMAT_VERSION {
        let remark = format!(
            "the store has format {FORMAT_VERSION}; back it up with the version of ringmq that \
             the broker runs"
        );
        return Err(Response::new(code::NOT_SUPPORTED, remark));
    }
    let set_id = request.set.as_ref().map(|set| set.status().set_id);
    let listing = request.broker.list_for_backup(set_id).await?;
    Ok(Response::success().body(vec![listing.encode().into()]))
}

async fn read(request: &Request) -> Answer {
    let piece = Piece {
        file: request.required("file")?,
        offset: request.required("offset")?,
        length: request.required("length")?,
        is_last: request.optional("isLast")?.unwrap_or(false),
    };
    if piece.length > MOST_PIECE_BYTES {
        let remark = format!("a piece has at most {MOST_PIECE_BYTES} bytes");
        return Err(Response::new(code::INVALID_PARAMETER, remark));
    }
    match request.broker.read_for_backup(piece).await? {
        Some(bytes) => Ok(Response::success().body(vec![bytes.into()])),
        None => Err(Response::new(code::NOT_FOUND, "the store has no such piece")),
    }
}
