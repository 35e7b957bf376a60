<!-- Without this, the 4.9 client logs every closed connection amid the report. -->
<configuration>
    <root level="OFF"/>
</configuration>
