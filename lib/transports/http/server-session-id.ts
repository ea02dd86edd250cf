let uuid: Promise<typeof import('uuid')> | undefined;

/** Unguessable, since with no token it is all that guards a session. uuid is slow to load, and loads on first use. */
export async function newSessionId(): Promise<string> {
  return (await (uuid ??= import('uuid'))).v4();
}
