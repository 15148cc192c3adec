package process

import (
	"errors"
	"fmt"
	"os/user"
	"strconv"
	"strings"
)

// User is an account to run as. A nil *User is the plugin's own.
type User struct {
	Name, Home string
	UID, GID   int
	Groups     []int
}

// LookupUser reads a name, a uid or uid:gid. The last form needs no account.
func LookupUser(name string) (*User, error) {
	if uidText, gidText, isPair := strings.Cut(name, ":"); isPair {
		uid, uidErr := strconv.ParseUint(uidText, 10, 31)
		gid, gidErr := strconv.ParseUint(gidText, 10, 31)
		if uidErr != nil || gidErr != nil {
			return nil, errors.New("not a pair of numbers")
		}
		return &User{Name: uidText, Home: "/", UID: int(uid), GID: int(gid)}, nil
	}
	account, err := user.Lookup(name)
	if err != nil {
		account, err = user.LookupId(name)
	}
	if err != nil {
		return nil, errors.New("not a user of this machine")
	}
	groups, err := account.GroupIds()
	if err != nil {
		return nil, fmt.Errorf("a user whose groups cannot be read (%w)", err)
	}
	var ids []int
	for _, text := range append([]string{account.Uid, account.Gid}, groups...) {
		id, err := strconv.Atoi(text)
		if err != nil {
			return nil, errors.New("a user without numeric ids")
		}
		ids = append(ids, id)
	}
	return &User{Name: account.Username, Home: account.HomeDir, UID: ids[0], GID: ids[1], Groups: ids[2:]}, nil
}
