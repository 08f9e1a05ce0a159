# Installs condor-tether on a worker from the site's repositories, sets knobs, and sets the worker up.
# Try it with `puppet apply --noop`, or copy it into a class of your own.
$mode = 'audit' # 'enforce' once the journal looks right
$sessions = '--sessions' # '--no-sessions' leaves OpenSSH's files alone

package { 'condor-tether':
  ensure => installed,
}

file { '/etc/condor/config.d/98-tether-knobs.conf':
  ensure  => file,
  owner   => 'root',
  mode    => '0644',
  content => @(END),
    TETHER_KILL_GRACE = 10
    | END
  require => Package['condor-tether'],
}

# It also has the daemon take up changed knobs, so no refresh is needed.
exec { 'condor-tether setup':
  command => "condor-tether setup --mode ${mode} ${sessions}",
  unless  => "condor-tether setup --mode ${mode} ${sessions} --check",
  path    => ['/usr/bin', '/usr/sbin'],
  require => File['/etc/condor/config.d/98-tether-knobs.conf'],
}
