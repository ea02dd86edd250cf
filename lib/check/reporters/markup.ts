/** Keeps a server's text as text in HTML and XML. */
import { printable } from '../../wire/text.ts';

/** Beyond control characters, XML cannot hold half a surrogate pair or the last two code points of the first plane. */
const NOT_IN_XML = /[\p{Cs}\ufffe\uffff]/gu;
const ENTITIES: Record<string, string> = { '&': '&amp;', '<': '&lt;', '>': '&gt;', '"': '&quot;', "'": '&#39;' };

export function escapeMarkup(text: string): string {
  return printable(text)
    .replace(NOT_IN_XML, '\ufffd')
    .replace(/[&<>"']/g, (character) => ENTITIES[character]!);
}
