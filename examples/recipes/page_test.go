package recipes_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/redlock/redlock/internal/test/rig"
)

func TestThePagesSnippetsAreTheCompiledOnes(t *testing.T) {
	snippets, examples := rig.MatchSnippets(t, "../../docs/recipes.md", "recipes_test.go", "../cache/cache_test.go")
	require.Equal(t, examples+1, snippets, "one snippet for each example, and one for the cache")
}
