// Middleware that writes one JSON line for each request, however it ends.
//
//   server.use(auditLog((line) => console.error(line)));
//
// Add it first, so that it also sees what later middleware refuses. Arguments may hold secrets, and are left out.
export function auditLog(write) {
  return async ({ method, params }, { principal, clientInfo }, next) => {
    const entry = { caller: principal?.id, client: clientInfo?.name, method, name: params.name ?? params.uri };
    const started = performance.now();
    try {
      const result = await next();
      entry.outcome = result.isError ? 'tool error' : result.resultType === 'input_required' ? 'asked' : 'ok';
      return result;
    } catch (error) {
      entry.outcome = `error ${error?.code ?? -32603}`;
      throw error;
    } finally {
      write(JSON.stringify({ ...entry, ms: Math.round(performance.now() - started) }));
    }
  };
}
