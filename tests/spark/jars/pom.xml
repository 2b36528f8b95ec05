<?xml version="1.0" encoding="UTF-8"?>
<!-- The real parts that tests run beside PySpark. tests/spark/fetch-jars copies one profile's jars. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>flintwire</groupId>
  <artifactId>test-jars</artifactId>
  <version>0</version>
  <packaging>pom</packaging>

  <profiles>
    <profile>
      <id>hadoop</id>
      <dependencies>
        <dependency>
          <groupId>org.apache.hadoop</groupId>
          <artifactId>hadoop-common</artifactId>
          <version>${wanted}</version>
        </dependency>
        <dependency>
          <groupId>org.apache.hadoop</groupId>
          <artifactId>hadoop-yarn-server-resourcemanager</artifactId>
          <version>${wanted}</version>
        </dependency>
        <dependency>
          <groupId>org.apache.hadoop</groupId>
          <artifactId>hadoop-yarn-server-nodemanager</artifactId>
          <version>${wanted}</version>
        </dependency>
        <!-- The ResourceManager needs this, and does not bring it. -->
        <dependency>
          <groupId>org.apache.hadoop</groupId>
          <artifactId>hadoop-yarn-server-timelineservice</artifactId>
          <version>${wanted}</version>
        </dependency>
      </dependencies>
    </profile>

    <profile>
      <id>spark-service</id>
      <dependencies>
        <dependency>
          <groupId>org.apache.spark</groupId>
          <artifactId>spark-network-yarn_2.12</artifactId>
          <version>${wanted}</version>
        </dependency>
        <dependency>
          <groupId>org.apache.spark</groupId>
          <artifactId>spark-network-shuffle_2.12</artifactId>
          <version>${wanted}</version>
          <!-- These clash with the NodeManager's own. -->
          <exclusions>
            <exclusion>
              <groupId>org.slf4j</groupId>
              <artifactId>*</artifactId>
            </exclusion>
            <exclusion>
              <groupId>org.apache.logging.log4j</groupId>
              <artifactId>*</artifactId>
            </exclusion>
          </exclusions>
        </dependency>
      </dependencies>
    </profile>
  </profiles>
</project>
