// The reader's tests. `scripts/test-reader` runs this.

import "./frozen.js";
import "./gocryptfs.js";
import "./opening.js";
import "./damage.js";
import "./saving.js";
import "./browsing.js";
import "./safety.js";
