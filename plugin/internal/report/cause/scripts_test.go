package cause

import "testing"

// The traces are what R 4.2, Ruby 3.1, PHP 8.2, Lua 5.4, Elixir 1.14 and Perl 5.36 printed.
func TestScriptLanguages(t *testing.T) {
	for _, test := range []struct{ trace, want string }{
		{"Warning message:\nold \nError in f() : ledger locked\nExecution halted\n",
			"Error in f() : ledger locked"},
		{"Error in file(file, \"rt\") : cannot open the connection\nCalls: read.csv -> read.table -> file\nIn addition: Warning message:\nIn file(file, \"rt\") :\n  cannot open file 'absent.csv': No such file or directory\nExecution halted\n",
			"Error in file(file, \"rt\") : cannot open the connection"},
		{"j.rb:1:in `rescue in f': ledger locked (RuntimeError)\n\tfrom j.rb:1:in `f'\n\tfrom j.rb:2:in `<main>'\nj.rb:1:in `read': No such file or directory @ rb_sysopen - absent (Errno::ENOENT)\n\tfrom j.rb:1:in `f'\n\tfrom j.rb:2:in `<main>'\n",
			"j.rb:1:in `rescue in f': ledger locked (RuntimeError)"},
		{"PHP Fatal error:  Uncaught RuntimeException: ledger locked in /srv/j.php:1\nStack trace:\n#0 /srv/j.php(1): f()\n#1 {main}\n  thrown in /srv/j.php on line 1\n",
			"Fatal error: Uncaught RuntimeException: ledger locked in /srv/j.php:1"},
		{"lua5.4: j.lua:1: ledger locked\nstack traceback:\n\t[C]: in function 'error'\n\tj.lua:1: in local 'f'\n\tj.lua:1: in main chunk\n\t[C]: in ?\n",
			"lua5.4: j.lua:1: ledger locked"},
		{"** (RuntimeError) ledger locked\n    j.exs:1: (file)\n    (elixir 1.14.0) lib/code.ex:1245: Code.require_file/2\n",
			"** (RuntimeError) ledger locked"},
		{"ledger locked at j.pl line 1.\n\tmain::f() called at j.pl line 1\n",
			"ledger locked at j.pl line 1."},
	} {
		if got, _ := Find("starting\n" + test.trace); got != test.want {
			t.Errorf("%q\n got %q\nwant %q", test.trace, got, test.want)
		}
	}
}
