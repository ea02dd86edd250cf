// The least code that answers an echo call with a Response, with no checks.
export default {
  async fetch(request) {
    const { id, params } = await request.json();
    const content = [{ type: 'text', text: params.arguments?.message }];
    return Response.json({ jsonrpc: '2.0', id, result: { content, resultType: 'complete' } });
  },
};
