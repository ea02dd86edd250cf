import { serve } from '../floor-server.js';

await serve('stdio');
