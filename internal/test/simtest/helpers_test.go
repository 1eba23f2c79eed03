package simtest

import (
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"

	"github.com/redlock/redlock/internal/test/rig"
)

func TestMain(m *testing.M) {
	logging.Disable() // go-redis logs every connection that it discards
	os.Exit(m.Run())
}

const ms = time.Millisecond

// These follow from the default options.
const (
	ttl         = 10 * time.Second
	nodeTimeout = 500 * ms
	afterPause  = nodeTimeout * 7 / 2 // what a majority gets if the process has been idle
	validity    = ttl - 102*ms        // of a lock whose nodes answer at once
)

func name(i int) string { return fmt.Sprintf("job-%05d", i) }

// outages are the two ways in which nodes fail: with errors, and in silence.
var outages = map[string]func(*rig.Fleet, ...int){"stopped": (*rig.Fleet).Kill, "frozen": (*rig.Fleet).Freeze}
