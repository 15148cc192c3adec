// The frames that the child sends, which docs/architecture.md specifies.
import { StringDecoder } from "node:string_decoder";

/** @typedef {{ kind: string, text: string, bytes: number }} Message */

const NEWLINE = 10;

/** @param {Message} message */
export const isOutput = ({ kind }) => kind === "stdout" || kind === "stderr";

/** @param {Message} message */
export const isLast = ({ kind }) => kind === "result" || kind === "error" || kind === "unstarted";

/**
 * Returns a function that takes the child's output in pieces of any size.
 * @param {(id: number, message: Message) => void} onFrame
 * @param {() => void} onGarbage
 * @returns {(data: Buffer) => void}
 */
export function frameReader(onFrame, onGarbage) {
  const decoder = new StringDecoder("utf8");
  let [header, id, missing] = ["", 0, 0];
  /** @type {Message | undefined} */
  let message;
  return (data) => {
    for (let at = 0; at < data.length; ) {
      if (!message) {
        const newline = data.indexOf(NEWLINE, at);
        header += data.toString("latin1", at, newline < 0 ? data.length : newline);
        if (newline < 0) return;
        const [kind = "", number, length] = header.split(" ");
        [header, id, missing, at] = ["", Number(number), Number(length), newline + 1];
        if (!(missing >= 0)) return onGarbage();
        message = { kind, text: "", bytes: missing };
      }
      const piece = data.subarray(at, at + missing);
      message.text += decoder.write(piece);
      at += piece.length;
      if ((missing -= piece.length) === 0) {
        onFrame(id, message);
        message = undefined;
      }
    }
  };
}
