package main

import (
	"math"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRewriteDocReplacesOnlyWhatIsBetweenTheMarkers(t *testing.T) {
	path := filepath.Join(t.TempDir(), "doc.md")
	require.NoError(t, os.WriteFile(path, []byte("before\n"+beginMarker+"old"+endMarker+"\nafter\n"), 0o600))
	require.NoError(t, rewriteDoc(path, "new\n"))
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.Equal(t, "before\n"+beginMarker+"\n\nnew\n"+endMarker+"\nafter\n", string(text))

	require.NoError(t, os.WriteFile(path, []byte(endMarker+beginMarker), 0o600))
	assert.ErrorContains(t, rewriteDoc(path, "new\n"), beginMarker)
}

func TestTargetsJudgeMedians(t *testing.T) {
	rounds := func(rates ...float64) (samples []sample) {
		for _, rate := range rates {
			samples = append(samples, sample{values: map[metric]float64{pairRate: rate}})
		}
		return samples
	}
	r := result{samples: map[string][]sample{ours: rounds(900, 10, 60), theirs: rounds(30, math.NaN(), 10)}}
	three := ratio(pairRate, ours, theirs)
	judge := func(t target) string { return t.verdict(t.figure(r)) }

	assert.Equal(t, "met", judge(three.must(atLeast, 3).aimAt(4)))
	assert.Equal(t, "met, and the aim", judge(three.must(atMost, 4).aimAt(3)))
	assert.Equal(t, "**missed**", judge(three.must(below, 3)))
	assert.Equal(t, "**missed**", judge(value(pairRate, ours).must(atMost, 59)))
	assert.Equal(t, "not measured", judge(ratio(pairRate, ours, best).must(atLeast, 1)))
	assert.Equal(t, "not measured", judge(failedCalls(best).must(atMost, 0)))
}
