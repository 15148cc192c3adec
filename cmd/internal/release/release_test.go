package release

import (
	"testing"

	"github.com/hashicorp/go-version"
)

func TestVersionOfAModule(t *testing.T) {
	for module, want := range map[string]string{
		"v1.2.3": "1.2.3", "v1.2.3+dirty": "1.2.3", "v1.2.4-0.20300101000000-abcdefabcdef": "1.2.4-0.20300101000000-abcdefabcdef",
		"": current, "(devel)": current, "v0.0.0-20300101000000-abcdefabcdef+dirty": current,
	} {
		if got := ofModule(module); got != want {
			t.Errorf("%q gave %q, want %q", module, got, want)
		}
	}
	if !version.Must(version.NewSemver(Version(""))).GreaterThan(version.Must(version.NewSemver("0.3.0"))) {
		t.Errorf("a default build, %s, would not upgrade the last release", Version(""))
	}
}
