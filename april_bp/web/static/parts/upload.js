// Sends files from the user's computer into the workspace.

import { Problem, about, address, ask, post } from "../api.js";
import { counted } from "../format.js";

/**
 * Store one file, or several in a new folder, where they keep their names. `tell` gets the
 * progress. Resolve to the path, and to a line that says where it went.
 */
export async function upload(chosen, tell) {
  const folderName = chosen[0].webkitRelativePath.split("/")[0];
  const isAtTop = (file) => file.webkitRelativePath.split("/").length <= 2;
  const files = chosen.filter((file) => !folderName || (isAtTop(file) && file.name[0] !== "."));
  const large = files.find((file) => file.size > about.upload_limit.bytes);
  if (large) {
    const advice = "copy it into the folder, and choose it there";
    const limit = `the limit of ${about.upload_limit.text} for an upload`;
    throw new Problem({ message: `${large.name} is over ${limit}; ${advice}` });
  }
  const isFolder = folderName || files.length > 1;
  const wanted = isFolder ? folderName || "files" : files[0].name;
  const place = isFolder ? { folder: await post("upload_folder", { name: wanted }) } : {};
  let stored;
  for (const [at, body] of files.entries()) {
    tell(`Uploading ${body.name}${isFolder ? `, ${at + 1} of ${files.length}` : ""}…`);
    const url = address("upload", { name: body.name, ...place });
    stored = await (await ask(url, { method: "PUT", body })).json();
  }
  const path = place.folder ?? stored;
  const saved = `Saved ${isFolder ? `${counted(files.length, "file")} in` : "as"} ${path}`;
  const isRenamed = !path.endsWith(`/${wanted}`);
  return { path, line: isRenamed ? `${saved}, since ${wanted} is there already.` : `${saved}.` };
}
