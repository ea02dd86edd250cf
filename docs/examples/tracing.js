// One OpenTelemetry trace, from a client's call into a handler. The trace's context travels in the request's `_meta`.
// It prints each span as it ends. OpenTelemetry's SDK 3 needs Node 22.
//
//   npm install @opentelemetry/api @opentelemetry/core @opentelemetry/context-async-hooks @opentelemetry/sdk-trace
import { context, propagation, SpanKind, SpanStatusCode, trace } from '@opentelemetry/api';
import { AsyncLocalStorageContextManager } from '@opentelemetry/context-async-hooks';
import { W3CTraceContextPropagator } from '@opentelemetry/core';
import { SimpleSpanProcessor, TracerProvider } from '@opentelemetry/sdk-trace';
import { connect } from 'mcpwire';
import { createServer, listen } from 'mcpwire/server';

// An application sets this up once, with an exporter that sends the spans somewhere.
const exporter = {
  export(spans, done) {
    for (const span of spans) {
      const { traceId, spanId } = span.spanContext();
      console.log(JSON.stringify({ name: span.name, traceId, spanId, parent: span.parentSpanContext?.spanId }));
    }
    done({ code: 0 });
  },
  async shutdown() {},
};
const provider = new TracerProvider({ spanProcessors: [new SimpleSpanProcessor({ exporter })] });
trace.setGlobalTracerProvider(provider);
context.setGlobalContextManager(new AsyncLocalStorageContextManager().enable());
propagation.setGlobalPropagator(new W3CTraceContextPropagator());
const tracer = trace.getTracer('example');

// The server: a span for each request, whose parent is the caller's.
const server = createServer({ name: 'weather', version: '1.0.0' });
server.use(({ method }, { meta }, next) =>
  tracer.startActiveSpan(
    method,
    { kind: SpanKind.SERVER },
    propagation.extract(context.active(), meta),
    async (span) => {
      try {
        const result = await next();
        if (result.isError) span.setStatus({ code: SpanStatusCode.ERROR });
        return result;
      } catch (error) {
        span.setStatus({ code: SpanStatusCode.ERROR, message: error?.message });
        throw error;
      } finally {
        span.end();
      }
    },
  ),
);
server.tool('forecast', {}, () => {
  tracer.startSpan('read the barometer').end();
  return 'Rain';
});
const http = await listen(server);

// The client: `meta` is called for each request, in the async context of its caller.
function meta() {
  const carrier = {};
  propagation.inject(context.active(), carrier);
  return carrier;
}
const mcp = await connect(http.url, { meta });
await tracer.startActiveSpan('plan the day', (span) => mcp.callTool('forecast').finally(() => span.end()));

await mcp.close();
await http.close();
await provider.shutdown();
