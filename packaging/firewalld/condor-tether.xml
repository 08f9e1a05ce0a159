<?xml version="1.0" encoding="utf-8"?>
<service>
  <short>condor-tether</short>
  <description>The condor-tether daemons of an HTCondor pool ask each other which job an ssh login belongs to. Open this port to the pool's other workers.</description>
  <port protocol="tcp" port="296"/>
</service>
