// The store contract, and two listeners that share one store as two replicas would.
import t from 'tap';
import { memoryStore } from '../../dist/store/memory.js';
import { replicaRules } from './replica-rules.js';
import { storeContract } from './store-contract.js';

function shared() {
  const store = memoryStore();
  return [store, store];
}

storeContract(t, shared);
replicaRules(t, shared);
